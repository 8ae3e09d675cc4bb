"""A run's directory, manifest and status."""
