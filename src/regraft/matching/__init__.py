"""Work out a recipe from two sets of names and shapes.

1. `roles` gathers each side's tensors into layers, and `conventions` says how each is turned into PyTorch's layout.
   Where there are several ways, `layout_choice` takes the one that fits the other side.
2. `pairing` pairs the layers of equal shape, by names, by neighbours and by `layer_order`.
3. `transfers` says how each tensor of the target is made, and `flatten_order` adds what a flatten does to a layer.
4. `ambiguities` marks what only running the models could settle, and `ties` gives all names of a tensor one value.

`draft` runs these stages, and `recipe.writer` folds its transfers into a short recipe.
Each stage may attach a doubt to what it had to guess. A guess is never made without one.
"""
