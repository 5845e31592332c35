"""One function for each class: `function(g, module, *inputs)`, where a table's tensors are given one by one.

A network is always evaluated, whatever its `train` says. A cudnn class runs as its nn twin.
"""

from regraft.core.op_tables import import_modules
from regraft.formats.torch7 import torch7_layer

import_modules(__name__)

_TWINS = """BatchNormalization LogSoftMax ReLU Sigmoid SoftMax SpatialAveragePooling SpatialBatchNormalization
    SpatialConvolution SpatialCrossMapLRN SpatialDilatedConvolution SpatialFullConvolution SpatialLogSoftMax
    SpatialMaxPooling SpatialSoftMax Tanh TemporalConvolution VolumetricAveragePooling VolumetricBatchNormalization
    VolumetricConvolution VolumetricFullConvolution VolumetricMaxPooling""".split()

for _name in _TWINS:
    torch7_layer(f"cudnn.{_name}")(torch7_layer.lowerings[f"nn.{_name}"])
