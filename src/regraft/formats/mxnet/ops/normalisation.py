"""Normalisation. BatchNorm always uses its stored statistics."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import flag, integer, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.normalisation import batch_norm, group_norm, l2_normalise, scale_and_shift, standardise
from regraft.ops.operands import axis_of, ranked
from regraft.ops.shapes import full_like, move_axis


def _check_sizes(g: Builder, x: Value, axis: int, *weights: Value) -> None:
    channels = g.shape(x)[axis] or g.shape(weights[0])[0]
    for weight in weights:
        g.declare(weight, (channels,))


@mxnet_op("BatchNorm", "BatchNormWithReLU")
def batch_normalisation(g: Builder, node: Node, x: Value, scale: Value, *rest: Value) -> list[Value]:
    """With `fix_gamma`, which is the default, the stored scale is not used. On float16 it works in float32."""
    node.ignore("use_global_stats", "output_mean_var", "ndev", "key")
    axis, eps = axis_of(g, x, integer(node, "axis", 1)), node.attr("eps", 1e-3)
    _check_sizes(g, x, axis, scale, *rest)
    wide, scale, *others = (g.cast(operand, np.promote_types(g.dtype(x), np.float32)) for operand in (x, scale, *rest))
    scale = full_like(g, scale, 1) if flag(node, "fix_gamma", True) else scale
    y = g.cast(batch_norm(g, wide, scale, *others, eps=eps, axis=axis, momentum=node.attr("momentum", 0.9)), g.dtype(x))
    if flag(node, "output_mean_var"):  # the result that is called the variance is 1 / its root
        return [y, others[1], (1 / (Term(g, others[2]) + eps).op("Sqrt")).value]
    return [y if node.op == "BatchNorm" else g.op("Relu", y)]


@mxnet_op("InstanceNorm")
def instance_norm(g: Builder, node: Node, x: Value, scale: Value, shift: Value) -> Value:
    _check_sizes(g, x, 1, scale, shift)
    return g.op("InstanceNormalization", x, scale, shift, epsilon=node.attr("eps", 1e-3))


@mxnet_op("LayerNorm")
def layer_norm(g: Builder, node: Node, x: Value, scale: Value, shift: Value) -> list[Value]:
    axis, eps = axis_of(g, x, integer(node, "axis", -1)), node.attr("eps", 1e-5)
    _check_sizes(g, x, axis, scale, shift)
    y = move_axis(g, g.op("LayerNormalization", move_axis(g, x, axis, -1), scale, shift, epsilon=eps), -1, axis)
    if not flag(node, "output_mean_var"):
        return [y]
    _, mean, variance = standardise(g, x, [axis], eps=eps)
    return [y, mean, (Term(g, variance) + eps).op("Sqrt").value]


@mxnet_op("GroupNorm")
def group_normalisation(g: Builder, node: Node, x: Value, scale: Value, shift: Value) -> Value:
    """MXNet 1 has a scale and a shift for each group, and MXNet 2 for each channel."""
    node.choice("output_mean_var", False)
    groups, eps = integer(node, "num_groups", 1), node.attr("eps", 1e-5)
    if g.shape(scale) == (groups,):
        return group_norm(g, x, groups, scale, shift, eps=eps)
    _check_sizes(g, x, 1, scale, shift)
    return scale_and_shift(g, group_norm(g, x, groups, eps=eps), scale, shift)


@mxnet_op("L2Normalization")
def l2_normalisation(g: Builder, node: Node, x: Value) -> Value:
    axes = {"instance": range(1, g.rank(x)), "channel": range(1, 2), "spatial": range(2, g.rank(x))}
    chosen = axes[node.choice("mode", *axes)]
    need(chosen, "its input has too few axes")
    return l2_normalise(g, x, list(chosen), eps=node.attr("eps", 1e-10))


@mxnet_op("LRN")
def response_norm(g: Builder, node: Node, x: Value) -> Value:
    size, alpha, beta = integer(node, "nsize"), node.attr("alpha", 1e-4), node.attr("beta", 0.75)
    need(size > 0 and size % 2, "nsize must be odd")
    return g.op("LRN", ranked(g, x, 4), size=size, alpha=alpha, beta=beta, bias=node.attr("knorm", 2))
