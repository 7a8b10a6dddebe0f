"""Regions of the brain, from a label image."""
