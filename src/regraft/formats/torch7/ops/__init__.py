"""One function for each class: `function(g, module, *inputs)`, where a table's tensors are given one by one.

A network is always evaluated, whatever its `train` says. A cudnn class runs as its nn twin.
"""

from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.ops import activations, convolution, dense, images, normalisation, pooling, shapes, tables

__all__ = ["activations", "convolution", "dense", "images", "normalisation", "pooling", "shapes", "tables"]

_TWINS = """BatchNormalization LogSoftMax ReLU Sigmoid SoftMax SpatialAveragePooling SpatialBatchNormalization
    SpatialConvolution SpatialCrossMapLRN SpatialDilatedConvolution SpatialFullConvolution SpatialLogSoftMax
    SpatialMaxPooling SpatialSoftMax Tanh TemporalConvolution VolumetricAveragePooling VolumetricBatchNormalization
    VolumetricConvolution VolumetricFullConvolution VolumetricMaxPooling""".split()

for _name in _TWINS:
    torch7_layer(f"cudnn.{_name}")(torch7_layer.lowerings[f"nn.{_name}"])
