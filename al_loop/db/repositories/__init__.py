"""The queries on a run's tables, one module for each kind of record."""
