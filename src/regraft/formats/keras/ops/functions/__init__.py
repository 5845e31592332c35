"""Nodes that only name a function: TFOpLambda, SlicingOpLambda, TensorFlowOpLayer and `keras.ops`.

Each module has one subject, for TensorFlow's functions and for Keras 3's. `tables` says how they are called.
"""

from regraft.formats.keras.ops.functions import (  # noqa: F401
    colours,
    elementwise,
    graph_ops,
    images,
    indexing,
    matrices,
    networks,
    reductions,
    shapes,
    signals,
    warping,
    windows,
)
