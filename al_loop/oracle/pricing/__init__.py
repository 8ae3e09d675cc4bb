"""Token prices and cost estimates."""
