"""Results on their way out of a workspace: exported files and the report."""
