"""Finds the pairs that express a phrase, without labels or training (US-BERT)."""
