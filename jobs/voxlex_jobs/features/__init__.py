"""Stimulus features from tables and from word-vector files."""
