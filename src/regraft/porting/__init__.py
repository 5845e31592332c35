"""Map one set of weights to another: recipes, inflation and matching."""
