"""Keep a channels-last network channels-first inside, with Transposes only at its edges.

A lowering returns `g.channels_last(y)`: a Transpose that is marked as a mere *view* of `y`. An op that does not care
about layout, given a view, works on what lies under it and returns a view in turn. The next convolution asks for
`g.channels_first(x)`, which cancels it. Views that nobody reads are dropped when the graph is finished, and yet every
source tensor can be fetched in its own layout.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from regraft.graph.common import Value, shape_of

if TYPE_CHECKING:
    from regraft.graph.builder import Builder

ELEMENTWISE = frozenset(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu "
    "Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN "
    "LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor".split()
)

Inputs = Sequence[Value | None]


def to_last(rank: int) -> tuple[int, ...]:
    """The permutation from channels first to last. It also maps an axis of a view to that axis under it."""
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def under(value: Value | None) -> Value | None:
    """The channels-first tensor that `value` is a view of, if it is one."""
    node = None if value is None else value.producer()
    return node.inputs[0] if node is not None and node.meta.get("view") else None


def beneath_views(g: "Builder", op: str, inputs: Inputs, attrs: Mapping[str, Any], count: int) -> list[Value] | None:
    """Apply `op` to what lies under its inputs. None if there is no view, or the op depends on the layout."""
    bases = [base for x in inputs if (base := under(x)) is not None]
    if not bases or any(x is not None and x.shape is None for x in inputs):
        return None
    rank = max(map(g.rank, bases))
    if op in ELEMENTWISE or op == "Concat":
        if any(x is not None and g.rank(x) > rank for x in inputs):
            return None
        moved = [None if x is None else _broadcast_first(g, x, rank, keep_rank=op == "Concat") for x in inputs]
        axis = {"axis": to_last(rank)[attrs["axis"]]} if op == "Concat" else {}
        return [g.channels_last(y) for y in g.ops(op, count, *moved, **{**attrs, **axis})]
    base = under(inputs[0])
    return None if base is None else _along_axes(g, op, base, inputs[1:], attrs, count)


def _broadcast_first(g: "Builder", x: Value, rank: int, keep_rank: bool) -> Value:
    own = g.rank(x)
    if own == rank:
        return g.channels_first(x)
    if not keep_rank and all(size == 1 for size in shape_of(x) or ()):
        return x
    if own == 1:
        return g.op("Unsqueeze", x, list(range(1, rank - 1)))
    return g.channels_first(g.op("Unsqueeze", x, list(range(rank - own))))


def _along_axes(
    g: "Builder", op: str, base: Value, rest: Inputs, attrs: Mapping[str, Any], count: int
) -> list[Value] | None:
    rank = g.rank(base)
    axis_under = np.array(to_last(rank))
    known = [None if x is None or x.const_value is None else g.known(x) for x in (*rest, None, None, None)]

    def viewed(*arguments: Any, **changed: Any) -> list[Value]:
        return [g.channels_last(y) for y in g.ops(op, count, base, *arguments, **{**attrs, **changed})]

    def without(axes: Any, y: Value) -> list[Value]:
        left = [axis for axis in axis_under if axis not in axes]
        perm = tuple(sorted(left).index(axis) for axis in left)
        return [g.channels_last(y) if perm == to_last(len(perm)) else g.transpose(y, perm)]

    if op == "Shape":
        return [g.op("Gather", g.op("Shape", base), axis_under[attrs.get("start") : attrs.get("end")])]
    if op in ("Softmax", "LogSoftmax", "Split") or (op == "Gather" and rest[0] and g.rank(rest[0]) == 1):
        return viewed(*rest, axis=axis_under[attrs.get("axis", -1 if op.endswith("Softmax") else 0)])
    if op == "Slice" and known[2] is not None:
        return viewed(*rest[:2], axis_under[known[2]], *rest[3:])
    if known[0] is None or not known[0].size:
        return None
    if op == "Pad" and len(rest) < 3:
        return viewed(known[0].reshape(2, rank)[:, to_first(rank)].ravel(), *rest[1:])
    if op == "Tile":
        return viewed(known[0][list(to_first(rank))])
    if op.startswith("Reduce") and attrs.get("keepdims", 1):
        return viewed(axis_under[known[0]])
    if op.startswith("Reduce") or op == "Squeeze":
        return without(axis_under[known[0]], g.op(op, base, axis_under[known[0]], **attrs))
    if op == "Unsqueeze":
        axes = known[0] % (rank + known[0].size)
        return viewed(axes + 1) if axes.min() > 0 and axes.max() < rank + axes.size - 1 else None
    if op == "Reshape" and _same_order(base) and 0 not in known[0][1:]:
        return [g.op(op, base, *rest, **attrs)]
    return None


def _same_order(base: Value) -> bool:
    """With one channel or one position, both layouts hold the elements in the same order."""
    _, channels, *space = shape_of(base) or ()
    return channels == 1 or all(size == 1 for size in space)
