"""Binary attributes of stimuli, learned from response patterns."""
