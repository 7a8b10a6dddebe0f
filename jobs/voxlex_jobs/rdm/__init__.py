"""Representational dissimilarity matrices, across runs or on their average."""
