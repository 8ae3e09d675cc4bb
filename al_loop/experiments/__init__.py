"""Compares settings over several seeds, under one budget."""
