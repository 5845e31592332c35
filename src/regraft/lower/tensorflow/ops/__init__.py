"""TensorFlow's numeric ops, a module for each family. Importing this package registers them all.

`terms`, `operands` and `windows` hold what the families share.
"""

from regraft.lower.tensorflow.ops import (  # noqa: F401
    activations,
    arithmetic,
    convolutions,
    functions,
    indexing,
    joining,
    normalisation,
    pooling,
    products,
    reductions,
    shapes,
    slicing,
)
