"""Reductions and running totals."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, larger
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import axis_of, integer, ranked, scalar, vector
from regraft.ops.shapes import full_like
from regraft.ops.slicing import END, part


def _wide(g: Builder, x: Value) -> Value:
    """ONNX does not sum or multiply short integers."""
    return g.cast(x, np.int32) if g.dtype(x).kind in "iu" and g.dtype(x).itemsize < 4 else x


def _reduce(g: Builder, node: Node, op: str, x: Value, axes: Value) -> Value:
    """An empty list of axes reduces nothing, where ONNX by default reduces everything."""
    keep, axes = node.attr("keep_dims", False), vector(g, axes)
    if (known := g.known(axes)) is not None:
        listed = {axis if x.shape is None else axis_of(g, x, axis) for axis in known.tolist()}
        return g.op(op, x, sorted(listed), keepdims=keep) if listed else x
    y = g.op(op, x, axes, keepdims=keep, noop_with_empty_axes=1)
    (count,), y.shape = g.shape(axes), None
    if x.shape is None or (count is None and not keep):
        return y
    return ranked(g, y, g.rank(x) - (0 if keep else count or 0))


@tensorflow_op("Max", "Min", "Prod", "Sum")
def reduction(g: Builder, node: Node, x: Value, axes: Value) -> Value:
    g.hint(keeps_nan=True)
    return g.cast(_reduce(g, node, f"Reduce{node.op}", _wide(g, x), axes), g.dtype(x))


@tensorflow_op("Mean")
def mean(g: Builder, node: Node, x: Value, axes: Value) -> Any:
    if is_float(g.dtype(x)):
        return _reduce(g, node, "ReduceMean", x, axes)
    sums = _reduce(g, node, "ReduceSum", g.cast(x, np.int64), axes)
    count = Term(g, g.op("Size", x)) / larger(Term(g, g.op("Size", sums)), 1)
    return (Term(g, sums) / larger(count, 1)).cast(g.dtype(x)).value


@tensorflow_op("All", "Any")
def logical_reduction(g: Builder, node: Node, x: Value, axes: Value) -> Value:
    exceptions = g.op("Not", x) if node.op == "All" else x
    count = _reduce(g, node, "ReduceSum", g.cast(exceptions, np.int64), axes)
    return g.op("Equal" if node.op == "All" else "Greater", count, 0)


@tensorflow_op("EuclideanNorm")
def norm(g: Builder, node: Node, x: Value, axes: Value) -> Value:
    squares = _reduce(g, node, "ReduceSum", g.op("Mul", x, x), axes)
    return g.cast(g.op("Sqrt", squares if is_float(g.dtype(x)) else g.cast(squares, np.float64)), g.dtype(x))


@tensorflow_op("ArgMax", "ArgMin")
def extreme_index(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    g.hint(skips_nan=True)
    numbers = g.cast(x, np.int32) if g.dtype(x) == np.bool_ else x
    index = g.op(node.op, numbers, axis=integer(g, axis, "the axis"), keepdims=0)
    return g.cast(index, node.attr("output_type", np.int64))


@tensorflow_op("Cumsum")
def running_sum(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    flags = {name: node.attr(name, False) for name in ("exclusive", "reverse")}
    return g.cast(g.op("CumSum", _wide(g, x), scalar(g, axis), **flags), g.dtype(x))


@tensorflow_op("Cumprod")
def running_product(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    """Each round multiplies by a copy shifted twice as far. Logarithms would lose signs, zeros and digits."""
    along, reverse = axis_of(g, x, axis), node.attr("reverse", False)
    length, ones = g.size(x, along), full_like(g, x, 1)

    def shifted(y: Value, distance: Any) -> Value:
        back = -distance if isinstance(distance, int) else g.op("Neg", distance)
        if reverse:
            pieces = part(g, y, along, distance, END), part(g, ones, along, 0, distance)
        else:
            pieces = part(g, ones, along, 0, distance), part(g, y, along, 0, back)
        return g.declare(g.op("Concat", *pieces, axis=along), g.shape(x))

    y = shifted(x, 1) if node.attr("exclusive", False) else x
    if isinstance(length, int):
        for power in range(max(length - 1, 0).bit_length()):
            y = g.op("Mul", y, shifted(y, 1 << power))
        return y

    def round_(state: list[Value]) -> list[Value]:
        return [g.op("Mul", state[0], 2), g.op("Mul", state[1], shifted(state[1], state[0]))]

    return loop(g, [g.constant(1), y], lambda state: g.op("Less", state[0], length), round_)[1]
