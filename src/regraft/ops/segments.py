"""Grouping rows by a list of ids: segment reductions, partitions and stitches."""

import numpy as np

from regraft.core.dtypes import is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, where
from regraft.ops.checks import in_range, require
from regraft.ops.operands import MOST_RESULTS, limits, ranked, vector, within
from regraft.ops.shapes import count_to, full, full_like, reshape, unsqueeze
from regraft.ops.sizes import Size, fixed, number, product
from regraft.ops.slicing import part

_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _rows(g: Builder, x: Value, ids: Value) -> Value:
    """`x` with its first axes, one for each of those of `ids`, made one."""
    shape = g.sizes(x)
    return reshape(g, x, [product(g, shape[: g.rank(ids)]), *shape[g.rank(ids) :]])


def combine(g: Builder, x: Value, ids: Value, count: Size, kind: str = "sum") -> Value:
    """Reduce the rows of `x` that have the same id. Those with a negative one go to a last row, which is dropped."""
    rows, dtype = _rows(g, x, ids), g.dtype(x)
    start = {"sum": 0, "prod": 1, "max": limits(dtype).min, "min": limits(dtype).max}[kind]
    blank = full(g, [compute(g, lambda n: n + 1, count), *g.sizes(rows)[1:]], start, dtype)
    places = unsqueeze(g, g.op("Max", vector(g, ids), -1), range(1, g.rank(rows)))
    y = g.op("ScatterElements", blank, g.op("Expand", places, g.op("Shape", rows)), rows, reduction=_REDUCTIONS[kind])
    y = g.declare(part(g, y, 0, 0, -1), (*fixed([count]), *g.shape(rows)[1:]))
    if kind in ("max", "min") and is_float(dtype):  # a sum of magnitudes is NaN only if one of them is
        total = combine(g, g.op("Abs", x), ids, count)
        return g.op("Where", g.op("IsNaN", total), total, y)
    return y


def id_count(g: Builder, ids: Value) -> Size:
    """One more than the highest id."""
    return number(g, (Term(g, g.op("Concat", vector(g, ids), [-1], axis=0)).op("ReduceMax", keepdims=0) + 1).value)


def unsorted_segments(g: Builder, kind: str, x: Value, ids: Value, count: int | Value) -> Value:
    """`kind` is sum, prod, max or min."""
    ids = require(g, ids, "a segment id is out of range", Term(g, ids).cast(np.int64) < number(g, count))
    return combine(g, x, ids, number(g, count), kind)


def sorted_segments(g: Builder, kind: str, x: Value, ids: Value, count: Size | None = None) -> Value:
    """`kind` may also be mean or sqrtn. Here a segment with no rows has the maximum and the minimum 0."""
    count = id_count(g, ids) if count is None else number(g, count)
    listed = Term(g, vector(g, ranked(g, ids, 1)))
    rising = listed >= part(g, listed.op("Pad", [1, 0]).value, 0, 0, -1)
    ids = require(g, ids, "the segment ids are out of order or out of range", rising & (listed < count))
    y = Term(g, combine(g, x, ids, count, kind if kind in _REDUCTIONS else "sum"))
    members = Term(g, unsqueeze(g, combine(g, full_like(g, vector(g, ids), 1), ids, count), range(1, g.rank(x))))
    if kind in ("mean", "sqrtn"):
        divisor = larger(members, 1).like(y)
        y = y / (divisor if kind == "mean" else divisor.op("Sqrt"))
    return where(members > 0, y, 0).value if kind in ("max", "min") else y.value


def partition(g: Builder, x: Value, ids: Value, count: int) -> list[Value]:
    within("num_partitions", count, 1, MOST_RESULTS)
    rows, flat = _rows(g, x, ids), in_range(g, vector(g, ids), count, "a partition")
    places = (g.op("NonZero", g.op("Equal", flat, index)) for index in range(count))
    return [g.op("Gather", rows, g.op("Squeeze", chosen, [0])) for chosen in places]


def stitch(g: Builder, *operands: Value) -> Value:
    """Its operands are lists of places, and then as many of rows. Of the rows sent to one place, the last stays."""
    places, data = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    rows = g.op("Concat", *(_rows(g, x, ids) for x, ids in zip(data, places, strict=True)), axis=0)
    flat = g.op("Concat", *(vector(g, ids) for ids in places), axis=0)
    flat = require(g, flat, "an index is negative", Term(g, flat) >= 0)
    blank = full(g, [id_count(g, flat)], 0, np.dtype(np.int64))
    return g.op("Gather", rows, g.op("ScatterElements", blank, flat, count_to(g, g.size(flat, 0)), reduction="max"))
