"""Entity recognizers."""
