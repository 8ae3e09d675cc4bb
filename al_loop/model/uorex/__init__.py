"""The UOREX classifier and its training."""
