"""Permutation tests over subjects' maps."""
