"""TensorFlow's numeric ops, a module for each family. Importing this package registers them all.

`operands` and `windows` hold what the families share.
"""

from regraft.lower.tensorflow.ops import (  # noqa: F401
    activations,
    arithmetic,
    blocks,
    colours,
    convolutions,
    detection,
    functions,
    fused,
    gradients,
    indexing,
    joining,
    matrices,
    normalisation,
    ordering,
    pooling,
    products,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sampling,
    segments,
    shapes,
    slicing,
    sparse,
    spectra,
)
