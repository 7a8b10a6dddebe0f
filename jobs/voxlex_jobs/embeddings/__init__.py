"""Word embeddings, trained on text under constraints from brain activity (Ruan et al. 2016)."""
