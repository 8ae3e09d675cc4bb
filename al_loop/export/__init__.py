"""Exports a run's results as a graph or as labels, and imports labels from other tools."""

MIN_CONFIDENCE = 0.5
"""The default threshold of a graph. Below it, an edge is more likely incorrect than correct."""
