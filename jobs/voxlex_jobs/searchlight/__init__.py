"""Representational similarity analysis in a sphere around every voxel."""
