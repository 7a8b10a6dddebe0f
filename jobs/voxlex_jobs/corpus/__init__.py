"""Text, tokenised once and stored as word numbers."""
