"""Formal concept analysis: contexts, their lattices, and diagrams of them."""
