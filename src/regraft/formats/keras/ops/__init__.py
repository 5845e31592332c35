"""A function for each of Keras's layers. `lowering/layer_call.py` describes what it is given."""

from regraft.core.op_tables import import_modules
from regraft.formats.keras import keras_layer

import_modules(__name__)
keras_layer.ignore(
    r"name|trainable|dtype|autocast|dynamic|seed|(batch_)?input_(shape|dtype|length)|batch_shape|input_dim|cache_enabled"
    r"|(\w+_)?(init|initializer|regularizer|constraint)|custom_name|rng_type|force_generator"
)
