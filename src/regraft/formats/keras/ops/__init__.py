"""A function for each of Keras's layers. `lowering/layer_call.py` describes what it is given."""

from regraft.formats.keras import keras_layer
from regraft.formats.keras.ops import (  # noqa: F401
    activations,
    applications,
    attention,
    audio,
    categories,
    convolution,
    core,
    functions,
    locally_connected,
    merging,
    normalisation,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
)

keras_layer.ignore(
    r"name|trainable|dtype|autocast|dynamic|seed|(batch_)?input_(shape|dtype|length)|batch_shape|input_dim|cache_enabled"
    r"|(\w+_)?(init|initializer|regularizer|constraint)|custom_name|rng_type|force_generator"
)
