"""Prompts, response parsing and voting."""
