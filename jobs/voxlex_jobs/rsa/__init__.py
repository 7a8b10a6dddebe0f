"""Representational similarity analysis: brain RDMs against models, with inference."""
