"""Servers, factories and fixtures that the tests and the benchmarks share."""
