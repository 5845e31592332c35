"""Convolutions with a kernel for each place. Each of the three implementations stores its weights in its own way."""

import functools
import math

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.windows import convolution_window
from regraft.graph.builder import Builder
from regraft.graph.common import Value, static_shape
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import ranked
from regraft.ops.shapes import flatten, move_axis, reshape
from regraft.ops.sizes import known_size
from regraft.ops.windows import patches

MAX_CONNECTIONS = 1 << 27  # inputs times outputs, where the kernel is spelt out as a matrix


@keras_layer("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(g: Builder, layer: LayerCall, x: Value) -> Value:
    window = convolution_window(layer)
    for size in g.shape(ranked(g, x, window.rank + 2))[1:]:
        known_size(size, "its input's sizes")
    build = _by_patches if layer.choice("implementation", 1, 2, 3) == 1 else _by_matrix
    y = build(g, layer, layer.cast(x), window)
    if (bias := layer.bias()) is not None:  # With the channels first, Keras reshapes it and does not transpose it.
        y = g.op("Add", y, reshape(g, bias, g.sizes(y)[1:]))
    return layer.activate(y)


def _by_patches(g: Builder, layer: LayerCall, x: Value, window: Window) -> Value:
    rank, filters, first = window.rank, layer.attr("filters"), layer.layout is CHANNELS_FIRST
    seen = patches(g, layer.layout.enter(g, x), window)
    places, cells = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    seen = g.transpose(seen, [*places, 0, *([1, *cells] if first else [*cells, 1])])
    sizes = [size or 0 for size in g.shape(seen)]
    count, features, batch = math.prod(sizes[:rank]), math.prod(sizes[rank + 1 :]), g.size(x, 0)
    y = g.op("MatMul", reshape(g, seen, [count, batch, features]), layer.weight("kernel", (count, features, filters)))
    y = reshape(g, g.transpose(y, [1, 0, 2]), [batch, *sizes[:rank], filters])
    return move_axis(g, y, -1, 1) if first else y


def _by_matrix(g: Builder, layer: LayerCall, x: Value, window: Window) -> Value:
    """Implementation 2 stores a weight for every input and output, and 3 only for those that are connected."""
    first, filters = layer.layout is CHANNELS_FIRST, layer.attr("filters")
    _, channels, *space = (size or 0 for size in layer.layout.reorder(g.shape(x)))
    if channels * filters * math.prod(space) ** 2 > MAX_CONNECTIONS * math.prod(window.strides):
        raise RegraftError(f"its kernel would be a matrix of more than {MAX_CONNECTIONS:,} values")
    axes = [_connected(*each, bool(window.same)) for each in zip(space, window.kernel, window.strides, strict=True)]
    between = np.ones((channels, filters), bool)
    connected = functools.reduce(np.kron, [between, *axes] if first else [*axes, between])
    kernel = layer.weight("kernel")
    stored = math.prod(static_shape(kernel) or ())
    if stored != (connected.size if layer.attr("implementation") == 2 else connected.sum()):
        raise RegraftError(f"its kernel has {stored:,} values, which do not fit its input")
    if layer.attr("implementation") == 3:  # sorted by output
        kernel = g.op("Gather", kernel, np.maximum(connected.T.cumsum() - 1, 0).reshape(connected.T.shape).T.copy())
    y = g.op("MatMul", flatten(g, x), g.op("Where", connected, reshape(g, kernel, connected.shape), 0.0))
    places = [axis.shape[1] for axis in axes]
    return reshape(g, y, [g.size(x, 0), *([filters, *places] if first else [*places, filters])])


def _connected(size: int, kernel: int, stride: int, same: bool) -> Array:
    """Which cells of one axis each place reads. Here "same" centres a window on its place."""
    starts = np.arange(0, size if same else size - kernel + 1, stride) - (kernel // 2 if same else 0)
    cells = np.arange(size)[:, None]
    return (cells >= starts) & (cells < starts + kernel)
