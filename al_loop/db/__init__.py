"""A run's database: its schema, its migrations and the queries on it."""
