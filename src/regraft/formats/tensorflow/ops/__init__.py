"""TensorFlow's numeric ops, a module for each family. Importing this package registers them all."""

from regraft.core.op_tables import import_modules
from regraft.formats.tensorflow import tensorflow_op

import_modules(__name__)

# These only repeat what the inputs show, or are notes for the executor.
tensorflow_op.ignore(r"[_T].*|Index|N|SrcT|U|dtype|element_dtype|index_type|shape_type")
