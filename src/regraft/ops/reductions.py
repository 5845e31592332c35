"""Reductions and running totals."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, larger
from regraft.ops.operands import Integers, axis_of, ranked, scalar, vector
from regraft.ops.shapes import full_like
from regraft.ops.sizes import Size
from regraft.ops.slicing import END, part


def reduce(g: Builder, kind: str, x: Value, axes: Integers, *, keep: bool = False) -> Value:
    """`kind` is sum, prod, max, min, mean, all, any or euclidean_norm. An empty list of axes reduces nothing."""
    dtype = g.dtype(x)

    def reduced(op: str, y: Value) -> Term:
        return Term(g, _reduce(g, op, y, vector(g, axes), keep))

    match kind:
        case "all":
            return (reduced("ReduceSum", g.cast(g.op("Not", x), np.int64)) == 0).value
        case "any":
            return (reduced("ReduceSum", g.cast(x, np.int64)) > 0).value
        case "euclidean_norm":
            squares = reduced("ReduceSum", g.op("Mul", x, x))
            return (squares if is_float(dtype) else squares.cast(np.float64)).op("Sqrt").cast(dtype).value
        case "mean" if is_float(dtype):
            return reduced("ReduceMean", x).value
        case "mean":
            sums = reduced("ReduceSum", g.cast(x, np.int64))
            count = Term(g, x).op("Size") / larger(sums.op("Size"), 1)
            return (sums / larger(count, 1)).cast(dtype).value
    g.hint(keeps_nan=True)
    return reduced(f"Reduce{kind.title()}", _wide(g, x)).cast(dtype).value


def _wide(g: Builder, x: Value) -> Value:
    """ONNX does not sum or multiply short integers."""
    return g.cast(x, np.int32) if g.dtype(x).kind in "iu" and g.dtype(x).itemsize < 4 else x


def _reduce(g: Builder, op: str, x: Value, axes: Value, keep: bool) -> Value:
    if (known := g.known(axes)) is not None:
        listed = {axis if x.shape is None else axis_of(g, x, axis) for axis in known.tolist()}
        return g.op(op, x, sorted(listed), keepdims=keep) if listed else x
    y = g.op(op, x, axes, keepdims=keep, noop_with_empty_axes=1)
    (count,), y.shape = g.shape(axes), None
    if x.shape is None or (count is None and not keep):
        return y
    return ranked(g, y, g.rank(x) - (0 if keep else count or 0))


def total(g: Builder, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    return g.op("ReduceSum", x, list(axes), keepdims=keep) if axes else x


def moments(g: Builder, x: Value, axes: Integers, *, keep: bool = False) -> list[Value]:
    """The mean and the variance."""
    centred = g.op("Sub", x, reduce(g, "mean", x, axes, keep=True))
    return [reduce(g, "mean", y, axes, keep=keep) for y in (x, g.op("Mul", centred, centred))]


def running_sum(g: Builder, x: Value, axis: int | Value, *, exclusive: bool, reverse: bool) -> Value:
    return g.cast(g.op("CumSum", _wide(g, x), scalar(g, axis), exclusive=exclusive, reverse=reverse), g.dtype(x))


def running_product(g: Builder, x: Value, axis: int | Value, *, exclusive: bool, reverse: bool) -> Value:
    """Each iteration multiplies by a copy shifted twice as far. Logarithms would lose signs, zeros and digits."""
    along = axis_of(g, x, axis)
    length, ones = g.size(x, along), full_like(g, x, 1)

    def shifted(y: Value, distance: Size) -> Value:
        back = -distance if isinstance(distance, int) else g.op("Neg", distance)
        if reverse:
            pieces = part(g, y, along, distance, END), part(g, ones, along, 0, distance)
        else:
            pieces = part(g, ones, along, 0, distance), part(g, y, along, 0, back)
        return g.declare(g.op("Concat", *pieces, axis=along), g.shape(x))

    y = shifted(x, 1) if exclusive else x
    if isinstance(length, int):
        for power in range(max(length - 1, 0).bit_length()):
            y = g.op("Mul", y, shifted(y, 1 << power))
        return y

    def double(state: list[Value]) -> list[Value]:
        return [g.op("Mul", state[0], 2), g.op("Mul", state[1], shifted(state[1], state[0]))]

    return loop(g, [g.constant(1), y], lambda state: g.op("Less", state[0], length), double)[1]
