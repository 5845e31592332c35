"""TensorFlow's numeric ops, a module for each family. Importing this package registers them all.

`operands`, `windows`, `levels` and `checks` hold what the families share.
"""

from regraft.formats.tensorflow.ops import (  # noqa: F401
    activations,
    arithmetic,
    blocks,
    checks,
    colours,
    convolutions,
    detection,
    eight_bit,
    functions,
    fused,
    gradients,
    indexing,
    joining,
    linear_systems,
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
