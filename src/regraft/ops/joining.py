"""Joining tensors, and cutting one into several."""

from collections.abc import Iterable

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, plain, term, where
from regraft.ops.checks import require
from regraft.ops.operands import MOST_RESULTS, Integers, axis_of, integer, within
from regraft.ops.sizes import entries


def stack(g: Builder, xs: Iterable[Value], *, axis: int) -> Value:
    return g.op("Concat", *(g.op("Unsqueeze", x, [axis]) for x in xs), axis=axis)


def unstack(g: Builder, x: Value, count: int, *, axis: int) -> list[Value]:
    within("num", count, 0, MOST_RESULTS)
    if x.shape is not None and g.shape(x)[axis_of(g, x, axis)] not in (None, count):
        raise RegraftError(f"axis {axis} has size {g.shape(x)[axis]}, and is unstacked into {count}")
    pieces = g.ops("Split", count, x, [1] * count, axis=axis) if count > 1 else [x][:count]
    return [g.op("Squeeze", piece, [axis]) for piece in pieces]


def split(g: Builder, x: Value, count: int, *, axis: int | Value) -> list[Value]:
    along, count = integer(g, axis, "the axis"), within("num_split", count, 1, MOST_RESULTS)
    length = None if x.shape is None else g.shape(x)[axis_of(g, x, along)]
    if (length or 0) % count:
        raise RegraftError(f"a size of {length} cannot be split into {count} equal parts")
    if count == 1:
        return [x]
    if length is None:  # ONNX would make the last part shorter
        even = Term(g, g.op("Gather", g.op("Shape", x), along)) % count == 0
        x = require(g, x, f"the axis cannot be split into {count} equal parts", even)
        return g.ops("Split", count, x, axis=along, num_outputs=count)
    return g.ops("Split", count, x, [length // count] * count, axis=along)


def split_unevenly(g: Builder, x: Value, lengths: Integers, count: int, *, axis: int | Value) -> list[Value]:
    along, count = integer(g, axis, "the axis"), within("num_split", count, 1, MOST_RESULTS)
    given = [term(g, length) for length in entries(g, lengths, count)]
    rest = term(g, g.op("Gather", g.op("Shape", x), along)) - 1 - sum(given)  # one length may be -1
    return g.ops("Split", count, x, g.ints([plain(where(n == -1, rest, n)) for n in given]), axis=along)
