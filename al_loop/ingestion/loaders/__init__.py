"""Document loaders."""
