"""Work out a recipe from two sets of names and shapes.

1. `conventions` gathers each side's tensors into layers, and says how each is turned into PyTorch's layout. Where there
   are several ways, `readings` takes the one that fits the other side.
2. `pairing` pairs the layers of equal shape, by names, by neighbours and by `ordering`.
3. `transfers` says how each tensor of the target is made, and `flattening` adds what a flatten does to a dense layer.
4. `doubts` marks what only running the models could settle, and `ties` gives one value to all names of one tensor.
5. `writing` folds that into a short recipe.

Each stage may attach a doubt to what it had to guess. A guess is never made without one.
"""
