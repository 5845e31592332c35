"""Batch and local response normalisation."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger
from regraft.lower.registry import tensorflow_op
from regraft.ops.shapes import full, full_like, unsqueeze
from regraft.ops.sizes import product
from regraft.ops.windows import Layout


def _layout(node: Node) -> Layout:
    return Layout.of(node, 3 if "D" in node.attr("data_format", "NHWC") else 2)


def _per_channel(g: Builder, x: Value, layout: Layout) -> Term:
    return Term(g, unsqueeze(g, x, range(1, layout.space + 1)))


def _other_axes(layout: Layout) -> list[int]:
    return [0, *range(2, layout.space + 2)]


@tensorflow_op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    g: Builder, node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> list[Value]:
    """Gives y, the running mean and variance, the two that were used, and scratch space that nothing reads."""
    layout, epsilon, factor = _layout(node), node.attr("epsilon", 1e-4), node.attr("exponential_avg_factor", 1.0)
    x, scratch = layout.enter(g, x), g.constant(0, g.dtype(scale))
    if not node.attr("is_training", True):
        y = g.op("BatchNormalization", x, scale, offset, mean, variance, epsilon=epsilon)
        return [layout.leave(g, y), mean, variance, mean, variance, scratch]
    wide, axes = Term(g, g.cast(x, g.dtype(scale))), _other_axes(layout)
    own_mean = wide.op("ReduceMean", axes, keepdims=0)
    centred = wide - _per_channel(g, own_mean.value, layout)
    own_variance = (centred * centred).op("ReduceMean", axes, keepdims=0)
    batch, _, *space = g.shape(x)
    if batch == 1 and None not in space and not layout.channels_last:  # how Keras writes LayerNormalization
        normal = wide.op("LayerNormalization", full(g, g.sizes(x)[2:], 1, g.dtype(scale)), axis=2, epsilon=epsilon)
    else:
        normal = centred / _per_channel(g, (own_variance + epsilon).op("Sqrt").value, layout)
    y = (normal * _per_channel(g, scale, layout) + _per_channel(g, offset, layout)).cast(g.dtype(x)).value
    count = Term(g, g.ints([product(g, [g.size(x, axis) for axis in axes])])).like(wide)
    running = [own_mean, own_variance * (count / larger(count - 1, 1))]
    if factor != 1:
        running = [
            new * factor + Term(g, old) * (1 - factor) for new, old in zip(running, (mean, variance), strict=True)
        ]
    return [layout.leave(g, y), *(statistic.value for statistic in (*running, own_mean, own_variance)), scratch]


@tensorflow_op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(
    g: Builder, node: Node, dy: Value, x: Value, scale: Value, mean: Value, variance: Value, *scratch: Value
) -> list[Value]:
    layout = _layout(node)
    axes = _other_axes(layout)
    slope, given = (Term(g, g.cast(layout.enter(g, value), g.dtype(scale))) for value in (dy, x))
    spread = (_per_channel(g, variance, layout) + node.attr("epsilon", 1e-4)).op("Sqrt")
    normal = (given - _per_channel(g, mean, layout)) / spread
    weighted = slope * normal
    sums = [value.op("ReduceSum", axes, keepdims=0).value for value in (weighted, slope)]
    if node.attr("is_training", True):
        slope = slope - slope.op("ReduceMean", axes) - normal * weighted.op("ReduceMean", axes)
    return [layout.leave(g, (slope * (_per_channel(g, scale, layout) / spread)).cast(g.dtype(x)).value), *sums]


@tensorflow_op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    g: Builder, node: Node, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value
) -> Value:
    layout, epsilon = Layout(2), node.attr("variance_epsilon")
    scale = gamma if node.attr("scale_after_normalization") else full_like(g, beta, 1)
    return layout.leave(g, g.op("BatchNormalization", layout.enter(g, x), scale, beta, mean, variance, epsilon=epsilon))


def _neighbourhood(node: Node) -> tuple[int, float, float, float]:
    return node.attr("depth_radius", 5), node.attr("bias", 1.0), node.attr("alpha", 1.0), node.attr("beta", 0.5)


@tensorflow_op("LRN")
def local_response(g: Builder, node: Node, x: Value) -> Value:
    radius, bias, alpha, beta = _neighbourhood(node)
    layout, size = Layout(2), 2 * radius + 1
    # ONNX divides alpha by the size, and TensorFlow does not.
    return layout.leave(g, g.op("LRN", layout.enter(g, x), size=size, bias=bias, alpha=alpha * size, beta=beta))


@tensorflow_op("LRNGrad")
def local_response_gradient(g: Builder, node: Node, dy: Value, x: Value, y: Value) -> Any:
    radius, bias, alpha, beta = _neighbourhood(node)
    channel = Term(g, g.op("Range", g.constant(0), g.op("Gather", g.op("Shape", x), 3), 1))
    near = (abs(channel.op("Unsqueeze", [1]) - channel) <= radius).cast(g.dtype(x))

    def gradient(dy: Term, x: Term, y: Term) -> Term:
        norm = ((x * x) @ near) * alpha + bias
        return dy / norm.op("Pow", np.array(beta, g.dtype(x.value))) - x * ((dy * y / norm) @ near) * (2 * alpha * beta)

    return compute(g, gradient, dy, x, y)
