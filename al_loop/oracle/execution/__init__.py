"""Sends requests under a concurrency limit and a budget, and stores the responses."""
