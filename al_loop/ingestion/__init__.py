"""Converts raw text to pairs: documents, then sentences, then entities, then candidate pairs."""

MAX_PAIRS = 50
"""The default maximum number of pairs from one sentence."""
