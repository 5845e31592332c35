"""Operators that make a tensor from their settings."""

import math

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.inference import SIZE_AXES
from regraft.formats.mxnet.ops.settings import dtype_of, integer, integers, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.matrices import eye
from regraft.ops.sampling import draw
from regraft.ops.shapes import count_to, full, full_like, repeat, reshape
from regraft.ops.sizes import product

mxnet_op.functions({"zeros_like": lambda g, x: full_like(g, x, 0), "ones_like": lambda g, x: full_like(g, x, 1)})


@mxnet_op("_zeros", "_ones", "_full", "_npi_zeros", "_npi_ones")
def filled(g: Builder, node: Node, *others: Value) -> Value:
    """`others` have the sizes that are written as 0."""
    shape = integers(node, "shape")
    sizes = [g.size(x, axis) for x, axis in zip(others, node.attr(SIZE_AXES, ()), strict=True)]
    need(shape.count(0) == len(sizes), f"a size of its shape {shape} cannot be inferred: feed it with --input")
    value = node.attr("value") if node.op == "_full" else node.op.endswith("_ones")
    return full(g, [size or sizes.pop(0) for size in shape], value, dtype_of(node))


@mxnet_op("_arange")
def arange(g: Builder, node: Node) -> Value:
    start, stop, step = node.attr("start", 0), node.attr("stop", None), node.attr("step", 1)
    need(stop is not None or not node.attr("infer_range", False), "a range whose end is inferred is not supported")
    node.ignore("infer_range")
    start, stop = (0, start) if stop is None else (start, stop)
    steps = Term(g, count_to(g, math.ceil((stop - start) / step))).cast(np.float64)
    return repeat(g, (steps * step + start).cast(dtype_of(node)).value, integer(node, "repeat", 1), 0)


@mxnet_op("arange_like")
def arange_like(g: Builder, node: Node, x: Value) -> Value:
    axis = node.attr("axis", None)
    sizes = g.sizes(x) if axis is None else [g.size(x, axis)]
    steps = (Term(g, count_to(g, product(g, sizes))) // integer(node, "repeat", 1)).cast(g.dtype(x))
    return reshape(g, (steps * node.attr("step", 1) + node.attr("start", 0)).value, sizes)


@mxnet_op("_eye")
def identity_matrix(g: Builder, node: Node) -> Value:
    rows = integer(node, "N")
    return eye(g, rows, integer(node, "M", 0) or rows, integer(node, "k", 0)).cast(dtype_of(node)).value


@mxnet_op("_random_normal", "_random_normal_like", "_random_uniform", "_random_uniform_like")
def random(g: Builder, node: Node, like: Value | None = None) -> Value:
    shape, dtype = (integers(node, "shape", 1), dtype_of(node)) if like is None else (g.sizes(like), g.dtype(like))
    need(0 not in shape, "a size of its shape cannot be inferred: feed it with --input")
    if "normal" in node.op:
        op, start, scale = "RandomNormalLike", node.attr("loc", 0), node.attr("scale", 1)
    else:
        op, start, scale = "RandomUniformLike", node.attr("low", 0), node.attr("high", 1) - node.attr("low", 0)
    return (draw(g, op, shape, dtype) * float(scale) + float(start)).cast(dtype).value
