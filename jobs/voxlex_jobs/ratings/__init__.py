"""Human ratings of pairs of stimuli, or of single ones."""
