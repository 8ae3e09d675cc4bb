"""Strategies that select the pool pairs to send to the oracle."""
