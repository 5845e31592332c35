"""Ops that tell a shape, change it, or fill one."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import STRING, is_float
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import in_range, is_fed, is_size, require
from regraft.ops.operands import integer, integers, scalar, vector
from regraft.ops.shapes import count_to, full, full_like
from regraft.ops.sizes import entries, number


@tensorflow_op("Shape", "ShapeN")
def shape(g: Builder, node: Node, *xs: Value) -> list[Value]:
    return [g.cast(g.op("Shape", x), node.attr("out_type", np.int32)) for x in xs]


@tensorflow_op("Size")
def size(g: Builder, node: Node, x: Value) -> Value:
    return g.cast(g.op("Size", x), node.attr("out_type", np.int32))


@tensorflow_op("Rank")
def rank(g: Builder, node: Node, x: Value) -> Value:
    return g.cast(g.op("Size", g.op("Shape", x)), np.int32)


@tensorflow_op("Reshape")
def reshape(g: Builder, node: Node, x: Value, shape: Value) -> Value:
    """The builder may work out one size from the others. If that size was fed, it must still be the right one."""
    sizes = Term(g, vector(g, shape))
    y = g.op("Reshape", x, sizes.value, allowzero=1)
    if is_fed(shape) and ((maker := y.producer()) is None or sizes.value not in maker.inputs):
        return require(g, y, "the shape does not fit the input", (sizes == -1) | (sizes == g.op("Shape", y)))
    return y


@tensorflow_op("ExpandDims")
def expand_dims(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    return g.op("Unsqueeze", x, [integer(g, axis, "the axis")])


@tensorflow_op("Squeeze")
def squeeze(g: Builder, node: Node, x: Value) -> Value:
    axes = list(node.attr("squeeze_dims", []))
    if not axes and (x.shape is None or None in g.shape(x)):
        y = g.op("Squeeze", x)
        y.shape = None  # an open size may turn out to be 1
        return y
    axes = axes or [axis for axis, size in enumerate(g.shape(x)) if size == 1]
    return g.op("Squeeze", x, axes) if axes else x


@tensorflow_op("ConjugateTranspose", "Transpose")
def transpose(g: Builder, node: Node, x: Value, perm: Value) -> Value:
    if node.op == "ConjugateTranspose" and g.dtype(x).kind == "c":
        raise RegraftError("it is not supported on complex numbers")
    order = integers(g, perm, "the order of the axes")
    order = [axis + len(order) if axis < 0 else axis for axis in order]
    if len(order) > 3 and order == [0, *range(2, len(order)), 1] and x.shape is not None:
        return g.channels_last(x)
    return g.transpose(x, order) if order else x


@tensorflow_op("BroadcastTo")
def broadcast_to(g: Builder, node: Node, x: Value, shape: Value) -> Value:
    y, wanted = g.op("Expand", x, vector(g, shape)), g.known(shape)
    if wanted is not None and y.shape is not None:  # ONNX also broadcasts the shape to the input
        g.declare(y, tuple(None if size is None else int(n) for size, n in zip(g.shape(y), wanted, strict=True)))
    return y


@tensorflow_op("Tile")
def tile(g: Builder, node: Node, x: Value, multiples: Value) -> Value:
    return x if x.shape == () else g.op("Tile", x, vector(g, multiples))


@tensorflow_op("Fill")
def fill(g: Builder, node: Node, shape: Value, value: Value) -> Value:
    if value.const_value is None or g.dtype(value) == STRING:
        return g.op("Expand", scalar(g, value), vector(g, shape))
    return full(g, shape, g.require(value, "the value").item(), g.dtype(value))


@tensorflow_op("ZerosLike", "OnesLike")
def fill_like(g: Builder, node: Node, x: Value) -> Value:
    return full_like(g, x, int(node.op == "OnesLike"))


@tensorflow_op("Empty")
def empty(g: Builder, node: Node, shape: Value) -> Value:
    node.attr("init", False)  # without it the values are arbitrary, and zeros will do
    return full(g, shape, 0, node.attr("dtype"))


@tensorflow_op("Range")
def arange(g: Builder, node: Node, *bounds: Value) -> Value:
    start, limit, delta = (Term(g, scalar(g, bound)) for bound in bounds)
    if not (is_size(limit.value) and g.known(start.value) == 0 and g.known(delta.value) == 1):
        forwards = ((delta > 0) & (start <= limit)) | ((delta < 0) & (start >= limit))
        delta = Term(g, require(g, delta.value, "the steps do not lead from the start to the limit", forwards))
    if not is_float(g.dtype(start.value)):
        return start.op("Range", limit, delta).value
    # ONNX adds up the steps, and their rounding errors.
    count = number(g, ((limit - start) / delta).op("Ceil").value)
    return (start + Term(g, count_to(g, count)).like(start) * delta).value


@tensorflow_op("LinSpace")
def linspace(g: Builder, node: Node, start: Value, stop: Value, count: Value) -> Any:
    def points(index: Term, start: Term, stop: Term, count: Term) -> Any:
        last = larger(count.like(index) - 1, 1)
        return where(index == last, stop, start + index.like(start) * ((stop - start) / last.like(start)))

    return compute(g, points, count_to(g, number(g, count)), start, stop, count)


def _aligned(g: Builder, a: Value, b: Value) -> list[Value]:
    """Two shapes, the shorter with ones before it."""
    shapes = entries(g, a), entries(g, b)
    return [g.ints([1] * (max(map(len, shapes)) - len(shape)) + shape) for shape in shapes]


@tensorflow_op("BroadcastArgs")
def broadcast_shape(g: Builder, node: Node, a: Value, b: Value) -> Value:
    return g.cast(compute(g, lambda a, b: where(a == 1, b, a), *_aligned(g, a, b)), g.dtype(a))


@tensorflow_op("BroadcastGradientArgs")
def broadcast_axes(g: Builder, node: Node, a: Value, b: Value) -> list[Value]:
    """For each shape, the axes where it has size 1. Equal shapes have none."""
    first, second = _aligned(g, a, b)
    unequal = g.op("Not", g.op("Equal", first, second))
    differ = g.op("Greater", g.op("ReduceSum", g.cast(unequal, np.int64), keepdims=0), 0)
    if g.shape(a) != g.shape(b):
        differ = g.constant(True)
    results = []
    for shape in (first, second):
        ones = g.op("And", g.op("Equal", shape, 1), differ)
        known = g.known(ones)
        axes = g.op("Reshape", g.op("NonZero", ones), [-1]) if known is None else g.constant(np.flatnonzero(known))
        results.append(g.cast(axes, g.dtype(a)))
    return results


@tensorflow_op("InvertPermutation")
def invert_permutation(g: Builder, node: Node, order: Value) -> Value:
    places = g.cast(count_to(g, g.size(order, 0)), g.dtype(order))
    checked = g.cast(in_range(g, order, g.size(order, 0), "an entry"), np.int64)
    inverse = g.op("ScatterND", order, g.op("Unsqueeze", checked, [1]), places)
    return require(g, inverse, "an entry is repeated", Term(g, g.op("Gather", inverse, order)) == places)
