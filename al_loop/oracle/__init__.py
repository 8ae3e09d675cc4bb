"""The LLM oracle: it names clusters and labels pairs by majority vote, under a budget."""
