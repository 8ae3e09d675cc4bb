"""Fuzzy c-means and agglomerative clustering."""
