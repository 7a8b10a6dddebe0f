"""What was computed, from what: keys, manifests, run records and their SQL index."""
