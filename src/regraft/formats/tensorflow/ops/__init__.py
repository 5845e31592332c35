"""TensorFlow's numeric ops, a module for each family. Importing this package registers them all."""

from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops import (  # noqa: F401
    activations,
    arithmetic,
    blocks,
    colours,
    convolutions,
    detection,
    eight_bit,
    fused,
    gradients,
    indexing,
    lists,
    matrices,
    normalisation,
    ordering,
    padding,
    pooling,
    products,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    sparse,
    spectra,
)

# These only repeat what the inputs show, or are notes for the executor.
tensorflow_op.ignore(r"[_T].*|Index|N|SrcT|U|dtype|element_dtype|index_type|shape_type")
