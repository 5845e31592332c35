"""Pools, and the layers that crop, enlarge or rearrange an image."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import Layer
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, term
from regraft.ops.blocks import depth_to_space, space_to_depth
from regraft.ops.checks import require
from regraft.ops.convolution import convolve
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.pooling import average_pool, max_pool
from regraft.ops.resize import upsample
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, product
from regraft.ops.slicing import slice_by_size
from regraft.ops.windows import padded


def blurred(g: Builder, x: Value, window: Window | None) -> Value:
    if window is None:
        return x
    taps, channels = np.array([2, 2] if window.kernel[0] == 2 else [1, 2, 1], np.float32) / 4, g.shape(x)[1] or 1
    kernel = g.constant(np.broadcast_to(np.outer(taps, taps), (channels, 1, *window.kernel)))
    return convolve(g, x, kernel, window=window, layout=CHANNELS_FIRST, kernel_layout="oihw", groups=channels)


@darknet_layer("maxpool")
def maxpool(g: Builder, layer: Layer, x: Value) -> Value:
    if layer.integer("maxpool_depth"):
        batch, _, *plane = g.sizes(x)
        groups = reshape(g, x, [batch, layer.sources[0].channels // layer.shape.channels, layer.shape.channels, *plane])
        return g.op("ReduceMax", groups, [1], keepdims=0)
    window, blur = layer.windows()
    if window.after[0] >= window.kernel[0]:  # ONNX allows no window that lies wholly in the padding
        x, window = padded(g, x, window, np.finfo(np.float32).min), Window.of(window.kernel, strides=window.strides)
    return blurred(g, max_pool(g, x, window=window, layout=CHANNELS_FIRST), blur)


@darknet_layer("local_avgpool")
def local_avgpool(g: Builder, layer: Layer, x: Value) -> Value:
    return average_pool(g, x, window=layer.windows()[0], layout=CHANNELS_FIRST, count_padding=False)


darknet_layer.functions({"avgpool": lambda g, x: g.op("GlobalAveragePool", x)})


@darknet_layer("crop")
def crop(g: Builder, layer: Layer, x: Value) -> Value:
    starts = [compute(g, lambda n, kept: (n - kept) // 2, g.size(x, axis), layer.shape[axis - 1]) for axis in (2, 3)]
    y = slice_by_size(g, x, [0, 0, *starts], [-1, -1, *layer.shape[1:]])
    return y if layer.integer("noadjust") else (Term(g, y) * 2 - 1).value


def _shrunk(g: Builder, x: Value, stride: int) -> tuple[Value, list[Size]]:
    """`x`, whose height and width `stride` must divide, and the quotients."""
    plane = g.sizes(x)[2:]
    x = require(g, x, f"the image's sides must be multiples of {stride}", *(term(g, n) % stride == 0 for n in plane))
    return x, [compute(g, lambda n: n // stride, n) for n in plane]


@darknet_layer("upsample")
def upsampling(g: Builder, layer: Layer, x: Value) -> Value:
    """A negative stride sums blocks."""
    stride, scale = layer.integer("stride", 2), layer.real("scale", 1)
    if stride > 0:
        y = upsample(g, x, factors=(stride, stride), layout=CHANNELS_FIRST)
    else:
        window, scale = Window.of((-stride,) * 2, strides=(-stride,) * 2), scale * stride**2
        y = average_pool(g, _shrunk(g, x, -stride)[0], window=window, layout=CHANNELS_FIRST, count_padding=False)
    return y if scale == 1 else g.op("Mul", y, scale)


@darknet_layer("reorg", "reorg3d")
def reorg(g: Builder, layer: Layer, x: Value) -> Value:
    """[reorg] with reverse=1, and [reorg3d] without, move blocks properly. The others misread their input's shape."""
    stride, reverse, (batch, _, *plane) = layer.count("stride"), layer.integer("reverse"), g.sizes(x)
    channels = layer.sources[0].channels
    if not reverse:
        x, smaller = _shrunk(g, x, stride)
    larger = [product(g, [size, stride]) for size in plane]
    shape = [batch, layer.shape.channels, *(larger if reverse else smaller)]
    if layer.integer("flatten"):
        rows = reshape(g, x, [batch, -1, channels] if reverse else [batch, channels, -1])
        return reshape(g, g.transpose(rows, [0, 2, 1]), shape)
    move = depth_to_space if reverse else space_to_depth
    if bool(reverse) == (layer.kind == "reorg"):
        return move(g, x, block=stride, layout=CHANNELS_FIRST)
    if channels % stride**2:
        raise RegraftError(f"its {channels} channels are not a multiple of {stride**2}")
    misread = reshape(g, x, [batch, channels // stride**2, *larger])
    return reshape(g, move(g, misread, block=stride, layout=CHANNELS_FIRST), shape)
