"""Max and average pools."""

from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.registry import tensorflow_op
from regraft.lower.tensorflow.ops.operands import integers, ranked, reshape, sizes
from regraft.lower.tensorflow.ops.terms import compute
from regraft.lower.tensorflow.ops.windows import Layout, Window


def _settings(g: Builder, node: Node, operands: Sequence[Value]) -> tuple[list[int], list[int]]:
    """The window's size and strides, which the V2 ops take as inputs."""
    if operands:
        return integers(g, operands[0], "ksize"), integers(g, operands[1], "strides")
    return list(node.attr("ksize")), list(node.attr("strides"))


def _window(g: Builder, node: Node, operands: Sequence[Value] = ()) -> Window:
    layout = Layout.of(node, 3 if "3D" in node.op else 2)
    size, strides = _settings(g, node, operands)
    return Window.of(node, layout, layout.spatial(size, "ksize"), strides)


@tensorflow_op("MaxPool", "MaxPoolV2", "MaxPool3D")
def max_pool(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    size, strides = _settings(g, node, operands)
    if size == strides and size[:-1] == [1, 1, 1] and size[-1] > 1 and Layout.of(node, 2).channels_last:
        return _across_channels(g, node, ranked(g, x, 4), size[-1])
    window = _window(g, node, operands)
    x = window.layout.enter(g, x)
    return window.layout.leave(g, g.op("MaxPool", x, **window.attributes(g, x)))


def _across_channels(g: Builder, node: Node, x: Value, size: int) -> Value:
    node.choice("padding", "VALID", "SAME")
    node.choice("explicit_paddings", [])
    *outer, channels = sizes(g, x)
    if isinstance(channels, int) and channels % size:
        raise RegraftError(f"a window of {size} channels does not divide the input's {channels}")
    groups = reshape(g, x, [*outer, compute(g, lambda n: n // size, channels), size])
    return g.op("ReduceMax", groups, [-1], keepdims=0)


@tensorflow_op("AvgPool", "AvgPool3D")
def average_pool(g: Builder, node: Node, x: Value) -> Value:
    window = _window(g, node)
    x = window.layout.enter(g, x)
    # TensorFlow leaves padding out of the divisor.
    return window.layout.leave(g, g.op("AveragePool", x, count_include_pad=0, **window.attributes(g, x)))
