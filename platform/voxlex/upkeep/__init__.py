"""Looking after a workspace: finding damage, and freeing space."""
