"""Map one set of weights to another, lazily, and account for every tensor.

`recipe` reads the language, and `applying` turns a recipe into a `plan`. `flags` and `inflation` fill plans too, and
`fitting` holds a plan against the target. `matching` writes recipes.
"""
