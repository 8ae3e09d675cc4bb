"""Clustering, classification and calibration metrics, and confidence intervals."""
