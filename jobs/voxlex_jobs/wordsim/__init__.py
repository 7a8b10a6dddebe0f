"""Word vectors scored against human ratings of word pairs."""
