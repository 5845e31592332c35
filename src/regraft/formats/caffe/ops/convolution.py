"""Convolutions, over any number of axes."""

import math
from dataclasses import dataclass

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.text import shape_text
from regraft.formats.caffe.lowering.axes import canonical, count, require, require_equal, require_images, reshape
from regraft.formats.caffe.lowering.feeds import one_each
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.registry import caffe_layer


@dataclass(frozen=True)
class _Window:
    kernel: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    @classmethod
    def of(cls, p: Settings, axes: int) -> "_Window":
        window = cls(
            _per_axis(p, "kernel_size", "kernel", 0, axes),
            _per_axis(p, "stride", "stride", 1, axes),
            _per_axis(p, "pad", "pad", 0, axes),
            _dilations(p, axes),
        )
        require(all(window.kernel + window.strides + window.dilations), "kernel, stride and dilation must be positive")
        return window

    def apply(self, g: Builder, op: str, x: Value, axis: int, weight: Value, bias: Value | None, group: int) -> Value:
        """The axes before `axis`, which has the channels, are all batch."""
        batch, sample = g.sizes(x)[:axis], g.sizes(x)[axis:]
        y = x if axis == 1 else reshape(g, x, [count(g, batch), *sample])
        if self.kernel:
            attrs = {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations}
            ends = self._ends(g.shape(y)) if op == "Conv" else self.pads
            y = g.op(op, y, weight, bias, pads=self.pads + ends, group=group, **attrs)
        else:
            y = g.op(op, g.op("Unsqueeze", y, [2]), g.op("Unsqueeze", weight, [2]), bias, group=group)
            y = g.op("Squeeze", y, [2])
        return y if axis == 1 else reshape(g, y, [*batch, *g.sizes(y)[1:]])

    def _ends(self, shape: Shape) -> list[int]:
        """The pads after the input. Caffe divides towards zero, so a window that overshoots a little is still taken."""
        ends = []
        for n, size, stride, pad, dilation in zip(
            shape[2:], self.kernel, self.strides, self.pads, self.dilations, strict=True
        ):
            overshoot = 0 if n is None else max(0, dilation * (size - 1) + 1 - n - 2 * pad)
            require(overshoot < stride, f"a bottom of shape {shape_text(shape)} is too small for it")
            ends.append(pad + overshoot)
        return ends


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
    axis = canonical(g, x, p.axis)
    window, channels = _Window.of(p, g.rank(x) - axis - 1), g.shape(x)[axis]
    require(p.num_output and p.group, "num_output and group must be positive")
    require(not (channels or 0) % p.group and not p.num_output % p.group, f"the channels do not fit group: {p.group}")
    if layer.type == "Deconvolution":
        op, shape = "ConvTranspose", (channels, p.num_output // p.group)
    else:
        op, shape = "Conv", (p.num_output, channels and channels // p.group)
    weight = layer.blob(0, (*shape, *window.kernel))
    bias = layer.blob(1, (p.num_output,)) if p.bias_term else None
    for other in others:
        require_equal(g.shape(x), g.shape(other))
    return [window.apply(g, op, bottom, axis, weight, bias, p.group) for bottom in (x, *others)]


@caffe_layer("ConvolutionDepthwise")
def depthwise(g: Builder, layer: LayerNode, x: Value) -> Value:
    """One filter for each channel, whatever `num_output` and `group` say. OpenCV also takes several, if stored."""
    require_images(g, x)
    p = layer.convolution_param
    window = _Window.of(p, 2)
    channels = g.shape(x)[1]
    stored = layer.tensor(0).shape[:1] if layer.is_stored(0) else ()
    several = channels and not p.num_output % channels and stored == (p.num_output,)
    weight = layer.blob(0, (p.num_output if several else channels, 1, *window.kernel))
    filters = g.shape(weight)[0] or 0
    bias = layer.blob(1, (filters,)) if p.bias_term else None
    return window.apply(g, "Conv", x, 1, weight, bias, channels or filters)


@caffe_layer("Im2col")
def im2col(g: Builder, layer: LayerNode, x: Value) -> Value:
    """A convolution in which each filter picks one cell of the window."""
    p = layer.convolution_param
    axis = canonical(g, x, p.axis)
    window, channels = _Window.of(p, g.rank(x) - axis - 1), g.shape(x)[axis]
    if channels is None:
        raise RegraftError("the number of channels must be known")
    cells = math.prod(window.kernel)
    require(channels * cells * cells <= 1 << 26, "its window is too large")
    picks = np.tile(np.eye(cells, dtype=FLOAT), (channels, 1)).reshape(channels * cells, 1, *window.kernel)
    return window.apply(g, "Conv", x, axis, g.constant(picks), None, channels)
