"""ONNX's ops in terms of ND4J's, a file for each family. Importing this registers them."""

from regraft.formats.samediff.writing.ops import (
    convolution,
    elementwise,
    indexing,
    linear,
    normalisation,
    pooling,
    recurrent,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "convolution",
    "elementwise",
    "indexing",
    "linear",
    "normalisation",
    "pooling",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
]
