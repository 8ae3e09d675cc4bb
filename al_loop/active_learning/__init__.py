"""The loop: query, annotate, train. It never holds gold labels."""
