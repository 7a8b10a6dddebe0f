"""Ranks, resampling and corrections, shared by every statistical test."""
