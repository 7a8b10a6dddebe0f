"""Simulated studies with planted structure. All synthetic data is made here."""
