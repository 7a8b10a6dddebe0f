"""Questions about stored results: what is there, why two differ, and whether they reproduce."""
