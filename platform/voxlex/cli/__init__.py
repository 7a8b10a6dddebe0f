"""The command line. Each command is a thin layer over `Workspace` or the catalog."""
