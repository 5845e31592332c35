"""Batch and local response normalisation."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.normalisation import batch_axes, batch_norm, local_response_norm, per_channel, training_batch_norm
from regraft.ops.operands import ranked
from regraft.ops.shapes import full_like, move_axis


def with_channel_axis(g: Builder, node: Node, x: Value) -> tuple[Value, int]:
    name = node.choice("data_format", "NHWC", "NCHW", "NDHWC", "NCDHW")
    return ranked(g, x, len(name)), name.index("C")


@tensorflow_op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    g: Builder, node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> list[Value]:
    """Gives y, the running mean and variance, the two that were used, and scratch space that nothing reads."""
    eps, factor = node.attr("epsilon", 1e-4), node.attr("exponential_avg_factor", 1.0)
    (x, axis), scratch = with_channel_axis(g, node, x), g.constant(0, g.dtype(scale))
    if not node.attr("is_training", True):
        y = batch_norm(g, x, scale, offset, mean, variance, eps=eps, axis=axis)
        return [y, mean, variance, mean, variance, scratch]
    y, own_mean, unbiased, own_variance = training_batch_norm(g, x, scale, offset, eps=eps, axis=axis)

    def running(new: Value, old: Value) -> Value:
        return new if factor == 1 else (Term(g, new) * factor + Term(g, old) * (1 - factor)).value

    return [y, running(own_mean, mean), running(unbiased, variance), own_mean, own_variance, scratch]


@tensorflow_op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(
    g: Builder, node: Node, dy: Value, x: Value, scale: Value, mean: Value, variance: Value, *scratch: Value
) -> list[Value]:
    x, axis = with_channel_axis(g, node, x)
    slope, given = (Term(g, move_axis(g, ranked(g, v, g.rank(x)), axis, 1)).cast(g.dtype(scale)) for v in (dy, x))
    spread = (per_channel(g, variance, x) + node.attr("epsilon", 1e-4)).op("Sqrt")
    normal = (given - per_channel(g, mean, x)) / spread
    weighted, axes = slope * normal, batch_axes(g, x)
    sums = [value.op("ReduceSum", axes, keepdims=0).value for value in (weighted, slope)]
    if node.attr("is_training", True):
        slope = slope - slope.op("ReduceMean", axes) - normal * weighted.op("ReduceMean", axes)
    dx = (slope * (per_channel(g, scale, x) / spread)).cast(g.dtype(x)).value
    return [dx if axis == 1 else g.channels_last(dx), *sums]


@tensorflow_op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    g: Builder, node: Node, x: Value, mean: Value, variance: Value, beta: Value, gamma: Value
) -> Value:
    scale = gamma if node.attr("scale_after_normalization") else full_like(g, beta, 1)
    return batch_norm(g, ranked(g, x, 4), scale, beta, mean, variance, eps=node.attr("variance_epsilon"), axis=-1)


def _neighbourhood(node: Node) -> tuple[int, float, float, float]:
    return node.attr("depth_radius", 5), node.attr("bias", 1.0), node.attr("alpha", 1.0), node.attr("beta", 0.5)


@tensorflow_op("LRN")
def local_response(g: Builder, node: Node, x: Value) -> Value:
    radius, bias, alpha, beta = _neighbourhood(node)
    return local_response_norm(g, x, radius=radius, bias=bias, alpha=alpha, beta=beta)


@tensorflow_op("LRNGrad")
def local_response_gradient(g: Builder, node: Node, dy: Value, x: Value, y: Value) -> Value:
    radius, bias, alpha, beta = _neighbourhood(node)
    channel = Term(g, g.op("Range", g.constant(0), g.op("Gather", g.op("Shape", x), 3), 1))
    near = (abs(channel.op("Unsqueeze", [1]) - channel) <= radius).cast(g.dtype(x))
    slope, given = Term(g, dy), Term(g, x)
    norm = ((given * given) @ near) * alpha + bias
    direct = slope / norm.op("Pow", np.array(beta, g.dtype(x)))
    return (direct - given * ((slope * y / norm) @ near) * (2 * alpha * beta)).value
