"""Convolution and pooling. Their integers are the kernel, strides, pads and dilations, then the padding mode."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff.ops.arguments import argument
from regraft.formats.tensorflow.ops.convolutions import spread
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.lower.registry import samediff_op
from regraft.ops.operands import ranked
from regraft.ops.shapes import reshape
from regraft.ops.sizes import entries, product
from regraft.ops.slicing import END, part
from regraft.ops.windows import Layout, Window

_VALID, _SAME, _CAUSAL = range(3)


def _space(node: Node) -> int:
    return next(count for count in (1, 2, 3) if f"{count}d" in node.op)


def _window(node: Node, kernel: Sequence[Any] | None = None, channels_last: bool | None = None) -> Window:
    """The weights' own size counts, since an importer that does not know it writes -1."""
    space = _space(node)
    size, strides, pads, dilations = ([argument(node, "ints", i * space + j) for j in range(space)] for i in range(4))
    mode, kernel = argument(node, "ints", 4 * space), kernel or size
    if not all(isinstance(n, int) and n > 0 for n in (*kernel, *strides, *dilations)) or min(pads) < 0:
        raise RegraftError(f"a window of {list(kernel)}, with strides {strides} and pads {pads}, is not valid")
    if mode not in (_VALID, _SAME) and (mode, space) != (_CAUSAL, 1):
        raise RegraftError(f"the padding mode {mode} is not supported")
    last = argument(node, "ints", 4 * space + 1, 0) if channels_last is None else channels_last
    window = Window(Layout(space, bool(last)), kernel, strides, dilations, [(pad, pad) for pad in pads])
    return window if mode == _VALID else replace(window, pads=None if mode == _SAME else [(window.spans[0] - 1, 0)])


def _entered(g: Builder, window: Window, x: Value) -> Value:
    """Where SAME needs less than no padding, TensorFlow adds none, but ND4J takes cells off the front."""
    x = window.layout.enter(g, x)
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True), 2):
        if window.pads is None and stride > span + 1:
            size = g.size(x, axis)
            spare = compute(g, lambda n, span=span, stride=stride: (n - 1) % stride + 1 - span, size)
            start = max(spare, 0) // 2 if isinstance(spare, int) else g.op("Div", g.op("Max", spare, 0), 2)
            x = part(g, x, axis, start, END)
    return x


def _weights(g: Builder, node: Node, w: Value) -> Value:
    """As (out, in, space...), from any of the three layouts. For a transposed convolution, in comes first."""
    space = _space(node)
    orders = [[space + 1, space, *range(space)], range(space + 2), [0, space + 1, *range(1, space + 1)]]
    return g.transpose(ranked(g, w, space + 2), orders[argument(node, "ints", 4 * space + 2, 0)])


def _biased(g: Builder, window: Window, y: Value, bias: Value | None) -> Value:
    y = y if bias is None else g.op("Add", y, g.op("Reshape", bias, [-1] + [1] * window.layout.space))
    return window.layout.leave(g, y)


def _convolved(g: Builder, window: Window, x: Value, w: Value, bias: Value | None, groups: int = 1) -> Value:
    x, flat = _entered(g, window, x), None if bias is None else g.op("Reshape", bias, [-1])
    return window.layout.leave(g, g.op("Conv", x, w, flat, group=groups, **window.attributes(g, x)))


@samediff_op("conv1d", "conv2d", "conv3dnew")
def convolution(g: Builder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    w = _weights(g, node, w)
    return _convolved(g, _window(node, g.shape(w)[2:]), x, w, bias)


@samediff_op("depthwise_conv2d")
def depthwise(g: Builder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    w = g.transpose(_weights(g, node, w), [1, 0, 2, 3])
    channels, multiplier, *kernel = g.sizes(w)
    if not isinstance(channels, int):
        raise RegraftError("the number of channels must be known before the run")
    w = reshape(g, w, [product(g, [channels, multiplier]), 1, *kernel])
    return _convolved(g, _window(node, kernel), x, w, bias, channels)


@samediff_op("sconv2d")
def separable(g: Builder, node: Node, x: Value, w: Value, *rest: Value) -> Value:
    """The pointwise weights and the bias are both optional, and told apart by their rank."""
    if not rest or g.rank(rest[0]) != 4:
        return depthwise(g, node, x, w, *rest)
    pointwise = Window(_window(node, (1, 1)).layout, (1, 1), (1, 1), (1, 1), [(0, 0)] * 2)
    return _convolved(g, pointwise, depthwise(g, node, x, w), _weights(g, node, rest[0]), (*rest, None)[1])


@samediff_op("deconv2d", "deconv3d")
def transposed(g: Builder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    w = _weights(g, node, w)
    window = _window(node, g.shape(w)[2:])
    if window.pads is None and any(s > span + 1 for s, span in zip(window.strides, window.spans, strict=True)):
        raise RegraftError("SAME with a stride larger than the kernel is not supported")
    x, space = window.layout.enter(g, x), []
    for axis, (size, stride, span) in enumerate(zip(window.space(g, x), window.strides, window.spans, strict=True)):
        more = 0 if window.pads is None else span - stride - sum(window.pads[axis])
        space.append(compute(g, lambda n, stride=stride, more=more: n * stride + more, size))
    return _biased(g, window, spread(g, window, x, w, space), bias)


@samediff_op("deconv2d_tf", "deconv3d_tf")
def transposed_to_shape(g: Builder, node: Node, shape: Value, w: Value, x: Value) -> Value:
    w = _weights(g, node, w)
    window = _window(node, g.shape(w)[2:])
    space = window.layout.reorder(entries(g, shape, g.rank(w)))[2:]
    return window.layout.leave(g, spread(g, window, window.layout.enter(g, x), w, space))


@samediff_op("maxpool2d", "avgpool2d", "maxpool3dnew", "avgpool3dnew")
def pool(g: Builder, node: Node, x: Value, *ignored: Value) -> Value:
    if ignored:
        raise RegraftError("its window is given as inputs, which ND4J would ignore")
    after = 4 * _space(node) + 1
    window = _window(node, channels_last=argument(node, "ints", after + 1, 0))
    x = _entered(g, window, x)
    if node.op.startswith("max"):
        return window.layout.leave(g, g.op("MaxPool", x, **window.attributes(g, x)))
    y = g.op("AveragePool", x, count_include_pad=argument(node, "ints", after), **window.attributes(g, x))
    return window.layout.leave(g, y)


@samediff_op("upsampling2d", "upsampling3d")
def upsample(g: Builder, node: Node, x: Value) -> Value:
    space = _space(node)
    layout = Layout(space, not argument(node, "ints", space, 0))
    scales = [1.0, 1.0, *map(float, node.attr("ints")[:space])]
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return layout.leave(g, g.op("Resize", layout.enter(g, x), None, g.constant(scales), **modes))
