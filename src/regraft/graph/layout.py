"""Keep a channels-last network channels-first inside, with Transposes only at its edges.

A lowering returns `g.channels_last(y)`: a Transpose that is marked as a mere *view* of `y`. An op that does not care
about layout, given a view, works on what lies under it and returns a view in turn. The next convolution asks for
`g.channels_first(x)`, which cancels it. Views that nobody reads are dropped when the graph is finished, and yet every
source tensor can be fetched in its own layout.
"""

import numpy as np

from regraft.graph.common import Attributes, Value, made_by, shape_of
from regraft.graph.initialisers import array_of
from regraft.graph.plain_builder import Inputs, Operand, PlainBuilder

ELEMENTWISE = frozenset(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu "
    "Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN "
    "LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor".split()
)


def to_last(rank: int) -> tuple[int, ...]:
    """The permutation from channels first to last. It also maps an axis of a view to that axis under it."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def under(value: Value | None) -> Value | None:
    """The channels-first tensor that `value` is a view of, if it is one."""
    node = made_by(value, "Transpose")
    return node.inputs[0] if node is not None and node.meta.get("view") else None


def channels_first(g: PlainBuilder, x: Value, rank: int | None = None) -> Value:
    """(N, ..., C) to (N, C, ...). Give `rank` where the op implies it, and `x` may then be of unknown rank."""
    rank = rank or g.rank(x)
    return g.transpose(x, to_first(rank)) if rank > 2 else x


def channels_last(g: PlainBuilder, y: Value) -> Value:
    """(N, C, ...) to (N, ..., C), as a view that later ops see through."""
    view = g.transpose(y, to_last(g.rank(y))) if g.rank(y) > 2 else y
    if (node := made_by(view, "Transpose")) is not None and node.inputs[0] is y:
        node.meta["view"] = True
    return view


def beneath_views(g: PlainBuilder, op: str, inputs: Inputs, attrs: Attributes, count: int) -> list[Value] | None:
    """Apply `op` to what lies under its inputs. None if there is no view, or the op depends on the layout."""
    bases = [base for x in inputs if (base := under(x)) is not None]
    if not bases or any(x is not None and x.shape is None for x in inputs):
        return None
    rank = max(map(g.rank, bases))
    has_one_scale = op in ("DequantizeLinear", "QuantizeLinear") and inputs[1] is not None and not g.rank(inputs[1])
    if op in ELEMENTWISE or op == "Concat" or has_one_scale:
        if any(x is not None and g.rank(x) > rank for x in inputs):
            return None
        moved = [None if x is None else _broadcast_first(g, x, rank, keep_rank=op == "Concat") for x in inputs]
        axis = {"axis": to_last(rank)[attrs["axis"]]} if op == "Concat" else {}
        return [channels_last(g, y) for y in g.ops(op, count, *moved, **{**attrs, **axis})]
    base = under(inputs[0])
    return None if base is None else _along_axes(g, op, base, inputs[1:], attrs, count)


def _broadcast_first(g: PlainBuilder, x: Value, rank: int, keep_rank: bool) -> Value:
    own = g.rank(x)
    if own == rank:
        return channels_first(g, x)
    if not keep_rank and all(size == 1 for size in shape_of(x) or ()):
        return x
    if own == 1:
        return g.op("Unsqueeze", x, list(range(1, rank - 1)))
    return channels_first(g, g.op("Unsqueeze", x, list(range(rank - own))))


def _along_axes(
    g: PlainBuilder, op: str, base: Value, rest: Inputs, attrs: Attributes, count: int
) -> list[Value] | None:
    """For an op that treats its axes differently, and is told which."""
    axis_under = np.array(to_last(g.rank(base)))
    if op == "Shape":
        return [g.op("Gather", g.op("Shape", base), axis_under[attrs.get("start") : attrs.get("end")])]
    if op in ("Softmax", "LogSoftmax", "Split") or (op == "Gather" and rest[0] and g.rank(rest[0]) == 1):
        axis = axis_under[attrs.get("axis", -1 if op.endswith("Softmax") else 0)]
        return [channels_last(g, y) for y in g.ops(op, count, base, *rest, **{**attrs, "axis": axis})]
    if (operands := _operands_under(op, g.rank(base), rest, attrs)) is not None:
        return [channels_last(g, g.op(op, base, *operands, **attrs))]
    return _dropping_axes(g, op, base, rest[0], attrs) if rest else None


def _operands_under(op: str, rank: int, rest: Inputs, attrs: Attributes) -> list[Operand] | None:
    """The other inputs of an op whose result is a view again, with their axes in the order under the view."""
    axis_under = np.array(to_last(rank))
    if op == "Slice" and len(rest) > 2 and (axes := array_of(rest[2])) is not None:
        return [*rest[:2], axis_under[axes], *rest[3:]]
    listing = op in ("Pad", "Tile", "Unsqueeze") or op.startswith("Reduce")
    if not listing or not rest or (listed := array_of(rest[0])) is None or not listed.size:
        return None
    if op == "Pad":
        return [listed.reshape(2, rank)[:, to_first(rank)].ravel(), *rest[1:]] if len(rest) < 3 else None
    if op == "Tile":
        return [listed[list(to_first(rank))]]
    if op == "Unsqueeze":
        axes = listed % (rank + listed.size)
        return [axes + 1] if axes.min() > 0 and axes.max() < rank + axes.size - 1 else None
    return [axis_under[listed]] if attrs.get("keepdims", 1) else None


def _dropping_axes(
    g: PlainBuilder, op: str, base: Value, operand: Value | None, attrs: Attributes
) -> list[Value] | None:
    if not op.startswith(("Reduce", "Reshape", "Squeeze")) or (listed := array_of(operand)) is None or not listed.size:
        return None
    if op == "Reshape":
        return [g.op(op, base, operand, **attrs)] if _same_order(base) and 0 not in listed[1:] else None
    axis_under = np.array(to_last(g.rank(base)))
    y = g.op(op, base, axis_under[listed], **attrs)
    left = [axis for axis in axis_under if axis not in axis_under[listed]]
    perm = tuple(sorted(left).index(axis) for axis in left)
    return [channels_last(g, y) if perm == to_last(len(perm)) else g.transpose(y, perm)]


def _same_order(base: Value) -> bool:
    """With one channel or one position, both layouts hold the elements in the same order."""
    _, channels, *space = shape_of(base) or ()
    return channels == 1 or all(size == 1 for size in space)
