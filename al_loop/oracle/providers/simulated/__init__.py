"""The simulated LLM."""
