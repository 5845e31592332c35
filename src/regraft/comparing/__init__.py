"""Compare two models: their weights, or what they compute."""
