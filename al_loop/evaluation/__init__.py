"""Scores predictions against gold labels or a random sample."""
