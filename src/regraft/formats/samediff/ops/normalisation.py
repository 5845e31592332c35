"""Batch, layer and local response normalisation."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops import normalisation
from regraft.ops.operands import ranked
from regraft.ops.reductions import moments
from regraft.ops.shapes import full


@samediff_op("batchnorm")
def batch_norm(g: Builder, node: Node, x: Value, mean: Value, variance: Value, *learnt: Value) -> Value:
    has_scale, has_offset, *axes = node.attr("ints")
    ones, zeros = (full(g, g.op("Shape", mean), value, g.dtype(x)) for value in (1, 0))
    scale, offset = learnt[0] if has_scale else ones, learnt[has_scale] if has_offset else zeros
    epsilon: float = argument(node, "floats", 0)
    if len(axes) > 1:
        return ((Term(g, x) - mean) / (Term(g, variance) + epsilon).op("Sqrt") * scale + offset).value
    axis = (axes[0] if axes else -1) % g.rank(x)
    if axis == 0:
        raise RegraftError("normalising along the first axis is not supported")
    return normalisation.batch_norm(g, x, scale, offset, mean, variance, eps=epsilon, axis=axis)


@samediff_op("fused_batch_norm")
def fused_batch_norm(g: Builder, node: Node, x: Value, scale: Value, offset: Value, *statistics: Value) -> list[Value]:
    """The mean and the variance are results in training mode only."""
    x, axis = ranked(g, x, 4), 1 if argument(node, "ints", 0) else -1
    eps = max(argument(node, "floats", 0, 1e-3), 1.001e-5)
    if argument(node, "ints", 1):
        return normalisation.training_batch_norm(g, x, scale, offset, eps=eps, axis=axis)[:3]
    return [normalisation.batch_norm(g, x, scale, offset, *statistics, eps=eps, axis=axis)]


@samediff_op("lrn")
def local_response(g: Builder, node: Node, x: Value) -> Value:
    bias, alpha, beta = (argument(node, "floats", i) for i in range(3))
    return normalisation.local_response_norm(g, x, radius=argument(node, "ints", 0), bias=bias, alpha=alpha, beta=beta)


@samediff_op("standardize")
def standardise(g: Builder, node: Node, x: Value) -> Value:
    """ND4J adds no epsilon, and gives 0 where all values are equal."""
    mean, variance = moments(g, x, g.constant(node.attr("ints"), np.int64), keep=True)
    return where(Term(g, variance) > 0, (Term(g, x) - mean) / g.op("Sqrt", variance), 0).value


@samediff_op("layer_norm")
def layer_norm(g: Builder, node: Node, x: Value, gain: Value, bias: Value | None = None) -> Value:
    shape = [-1] + [1] * (g.rank(x) - 2 if argument(node, "bools", 0, True) else 0)
    y = g.op("Mul", standardise(g, node, x), g.op("Reshape", gain, shape))
    return y if bias is None else g.op("Add", y, g.op("Reshape", bias, shape))
