"""Nodes that only name a function: TFOpLambda, SlicingOpLambda, TensorFlowOpLayer and `keras.ops`.

Each module has one subject, for TensorFlow's functions and for Keras 3's. `tables` says how they are called.
"""

from regraft.core.op_tables import import_modules

import_modules(__name__)
