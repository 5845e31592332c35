"""Convolutions, over any number of axes."""

import math

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.text import shape_text
from regraft.core.window import Window
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.feeds import one_each
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_equal, require_images, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.convolution import convolve, convolve_transposed
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import axis_of
from regraft.ops.pooling import with_overhang
from regraft.ops.sizes import product


def _window(p: Settings, axes: int) -> Window:
    kernel, strides = _per_axis(p, "kernel_size", "kernel", 0, axes), _per_axis(p, "stride", "stride", 1, axes)
    pads, dilations = _per_axis(p, "pad", "pad", 0, axes), _dilations(p, axes)
    require(all(kernel + strides + dilations), "kernel, stride and dilation must be positive")
    return Window.of(kernel, strides=strides, dilations=dilations, before=pads)


def _convolve(
    g: Builder, x: Value, weight: Value, bias: Value | None, window: Window, groups: int, transposed: bool = False
) -> Value:
    """The axes before the channels are all batch, and there may be none after them."""
    axis = g.rank(x) - window.rank - 1
    if axis != 1:
        batch, sample = g.sizes(x)[:axis], g.sizes(x)[axis:]
        y = _convolve(g, reshape(g, x, [product(g, batch), *sample]), weight, bias, window, groups, transposed)
        return reshape(g, y, [*batch, *g.sizes(y)[1:]])
    if not window.kernel:
        x, weight = g.op("Unsqueeze", x, [2]), g.op("Unsqueeze", weight, [2])
        return g.op("Squeeze", _convolve(g, x, weight, bias, Window.of([1]), groups, transposed), [2])
    if transposed:
        return convolve_transposed(
            g, x, weight, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="iohw", groups=groups
        )
    window = with_overhang(window, _overshoots(window, g.shape(x)))
    return convolve(g, x, weight, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="oihw", groups=groups)


def _overshoots(window: Window, shape: Shape) -> list[int]:
    """Caffe divides towards zero, so a first window that reaches a little past the padded input is still taken."""
    overshoots = []
    for size, span, stride, pad in zip(shape[2:], window.spans, window.strides, window.before, strict=True):
        overshoots.append(0 if size is None else max(0, span - size - 2 * pad))
        require(overshoots[-1] < stride, f"a bottom of shape {shape_text(shape)} is too small for it")
    return overshoots


def _dilations(p: Settings, axes: int) -> list[int]:
    """DeepLab's fork calls a dilation a hole."""
    if not any(name in p for name in ("hole", "hole_h", "hole_w")):
        return _per_axis(p, "dilation", "dilation", 1, axes)
    holes = _per_axis(p, "hole", "hole", 1, axes)
    require("dilation" not in p or one_each(p, "dilation", axes) == holes, "its hole and its dilation differ")
    return holes


def _per_axis(p: Settings, name: str, stem: str, default: int, axes: int) -> list[int]:
    """From a repeated field, or from a pair such as `pad_h` and `pad_w`, of which the one left out is 0."""
    if f"{stem}_h" in p or f"{stem}_w" in p:
        require(name not in p, f"it has both {name} and {stem}_h or {stem}_w")
        require(axes == 2, f"{stem}_h and {stem}_w are for two spatial axes, and the bottom has {axes}")
        return [p.get(f"{stem}_h", 0), p.get(f"{stem}_w", 0)]
    return one_each(p, name, axes) if name in p else [default] * axes


@caffe_layer("Convolution", "DepthwiseConvolution", "Deconvolution")
def convolution(g: Builder, layer: LayerNode, x: Value, *others: Value) -> list[Value]:
    """The same filters are applied to each bottom."""
    p = layer.convolution_param
    axis = axis_of(g, x, p.axis)
    window, channels = _window(p, g.rank(x) - axis - 1), g.shape(x)[axis]
    require(p.num_output and p.group, "num_output and group must be positive")
    require(not (channels or 0) % p.group and not p.num_output % p.group, f"the channels do not fit group: {p.group}")
    transposed = layer.type == "Deconvolution"
    shape = (channels, p.num_output // p.group) if transposed else (p.num_output, channels and channels // p.group)
    weight = layer.blob(0, (*shape, *window.kernel))
    bias = layer.blob(1, (p.num_output,)) if p.bias_term else None
    for other in others:
        require_equal(g.shape(x), g.shape(other))
    return [_convolve(g, bottom, weight, bias, window, p.group, transposed) for bottom in (x, *others)]


@caffe_layer("ConvolutionDepthwise")
def depthwise(g: Builder, layer: LayerNode, x: Value) -> Value:
    """One filter for each channel, whatever `num_output` and `group` say. OpenCV also takes several, if stored."""
    require_images(g, x)
    p = layer.convolution_param
    window = _window(p, 2)
    channels = g.shape(x)[1]
    stored = layer.tensor(0).shape[:1] if layer.is_stored(0) else ()
    several = channels and not p.num_output % channels and stored == (p.num_output,)
    weight = layer.blob(0, (p.num_output if several else channels, 1, *window.kernel))
    filters = g.shape(weight)[0] or 0
    bias = layer.blob(1, (filters,)) if p.bias_term else None
    return _convolve(g, x, weight, bias, window, channels or filters)


@caffe_layer("Im2col")
def im2col(g: Builder, layer: LayerNode, x: Value) -> Value:
    """A convolution in which each filter picks one cell of the window."""
    p = layer.convolution_param
    axis = axis_of(g, x, p.axis)
    window, channels = _window(p, g.rank(x) - axis - 1), g.shape(x)[axis]
    if channels is None:
        raise RegraftError("the number of channels must be known")
    cells = math.prod(window.kernel)
    require(channels * cells * cells <= 1 << 26, "its window is too large")
    picks = np.tile(np.eye(cells, dtype=FLOAT), (channels, 1)).reshape(channels * cells, 1, *window.kernel)
    return _convolve(g, x, g.constant(picks), None, window, channels)
