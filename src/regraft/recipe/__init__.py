"""Map one set of weights to another, lazily, and account for every tensor.

`parser` reads the language, `planner` turns a recipe into a `plan`, and `writer` makes a recipe's text. `flags` and
`inflation` fill plans too, and `target_fit` holds a plan against the target. The steps are `core.transforms`.
"""
