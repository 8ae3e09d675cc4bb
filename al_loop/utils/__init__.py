"""Helpers with no domain logic: atomic files, the cache directory, text and progress."""
