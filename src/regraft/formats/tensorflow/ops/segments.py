"""Ops that group rows by a list of numbers: segment reductions, counts, partitions and stitches."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import is_float
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import in_range, require
from regraft.ops.indexing import as_indices
from regraft.ops.operands import MOST_RESULTS, limits, ranked, vector, within
from regraft.ops.shapes import count_to, full, full_like, reshape, unsqueeze
from regraft.ops.sizes import Size, fixed, number, product
from regraft.ops.slicing import part

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _rows(g: Builder, x: Value, ids: Value) -> Value:
    """`x` with its first axes, one for each of those of `ids`, made one."""
    shape = g.sizes(x)
    return reshape(g, x, [product(g, shape[: g.rank(ids)]), *shape[g.rank(ids) :]])


def combine(g: Builder, x: Value, ids: Value, count: Size, kind: str = "Sum") -> Value:
    """Reduce the rows of `x` that have the same id. Those with a negative one go to a last row, which is dropped."""
    rows, dtype = _rows(g, x, ids), g.dtype(x)
    start = {"Sum": 0, "Prod": 1, "Max": limits(dtype).min, "Min": limits(dtype).max}[kind]
    blank = full(g, [compute(g, lambda n: n + 1, count), *g.sizes(rows)[1:]], start, dtype)
    places = unsqueeze(g, g.op("Max", vector(g, ids), -1), range(1, g.rank(rows)))
    y = g.op("ScatterElements", blank, g.op("Expand", places, g.op("Shape", rows)), rows, reduction=_REDUCTIONS[kind])
    y = g.declare(part(g, y, 0, 0, -1), (*fixed([count]), *g.shape(rows)[1:]))
    if kind in ("Max", "Min") and is_float(dtype):  # a sum of magnitudes is NaN only if one of them is
        total = combine(g, g.op("Abs", x), ids, count)
        return g.op("Where", g.op("IsNaN", total), total, y)
    return y


def id_count(g: Builder, ids: Value) -> Size:
    """One more than the highest id."""
    return number(g, (Term(g, g.op("Concat", vector(g, ids), [-1], axis=0)).op("ReduceMax", keepdims=0) + 1).value)


@tensorflow_op(*(f"UnsortedSegment{kind}" for kind in _REDUCTIONS))
def unsorted_segments(g: Builder, node: Node, x: Value, ids: Value, count: Value) -> Value:
    ids = require(g, ids, "a segment id is out of range", Term(g, ids).cast(np.int64) < number(g, count))
    return combine(g, x, ids, number(g, count), node.op.removeprefix("UnsortedSegment"))


def _sorted_segments(g: Builder, x: Value, ids: Value, count: Size, kind: str) -> Any:
    """Unlike an unsorted one, a segment with no rows has the maximum and the minimum 0."""
    listed = Term(g, vector(g, ranked(g, ids, 1)))
    rising = listed >= part(g, listed.op("Pad", [1, 0]).value, 0, 0, -1)
    ids = require(g, ids, "the segment ids are out of order or out of range", rising & (listed < count))
    y = Term(g, combine(g, x, ids, count, kind if kind in _REDUCTIONS else "Sum"))
    members = Term(g, unsqueeze(g, combine(g, full_like(g, vector(g, ids), 1), ids, count), range(1, g.rank(x))))
    if kind in ("Mean", "SqrtN"):
        divisor = larger(members, 1).like(y)
        y = y / (divisor if kind == "Mean" else divisor.op("Sqrt"))
    return where(members > 0, y, 0).value if kind in ("Max", "Min") else y.value


@tensorflow_op(*(f"Segment{kind}" for kind in (*_REDUCTIONS, "Mean")))
def segments(g: Builder, node: Node, x: Value, ids: Value) -> Any:
    return _sorted_segments(g, x, ids, id_count(g, ids), node.op.removeprefix("Segment"))


@tensorflow_op(*(f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")))
def sparse_segments(g: Builder, node: Node, x: Value, rows: Value, ids: Value, count: Value | None = None) -> Any:
    ignore(node, "sparse_gradient")
    kind = node.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    chosen = g.op("Gather", x, as_indices(g, vector(g, rows)))
    return _sorted_segments(g, chosen, ids, id_count(g, ids) if count is None else number(g, count), kind)


@tensorflow_op("Bincount", "DenseBincount")
def bin_counts(g: Builder, node: Node, values: Value, size: Value, weights: Value) -> Value:
    """Values past the last bin are left out. With no weights, each counts as one."""
    bins, binary = number(g, size), node.attr("binary_output", False)
    values = require(g, values, "a value is negative", Term(g, values) >= 0)
    ids, shape = Term(g, values).cast(np.int64), [bins]
    inside = ids < bins
    if node.op == "DenseBincount" and g.rank(values) == 2:
        shape = [g.size(values, 0), bins]
        ids = ids + Term(g, count_to(g, shape[0])).op("Unsqueeze", [1]) * bins
    flat = vector(g, where(inside, ids, -1).value)
    ones = full(g, g.op("Shape", flat), 1, g.dtype(weights))
    amounts = part(g, g.op("Concat", g.op("Reshape", weights, [-1]), ones, axis=0), 0, 0, g.size(flat, 0))
    counts = combine(g, ones if binary else amounts, flat, product(g, shape))
    return reshape(g, g.op("Min", counts, 1) if binary else counts, shape)


@tensorflow_op("DynamicPartition")
def partition(g: Builder, node: Node, x: Value, ids: Value) -> list[Value]:
    count = within("num_partitions", node.attr("num_partitions"), 1, MOST_RESULTS)
    rows, flat = _rows(g, x, ids), in_range(g, vector(g, ids), count, "a partition")
    places = (g.op("NonZero", g.op("Equal", flat, index)) for index in range(count))
    return [g.op("Gather", rows, g.op("Squeeze", chosen, [0])) for chosen in places]


@tensorflow_op("DynamicStitch", "ParallelDynamicStitch")
def stitch(g: Builder, node: Node, *operands: Value) -> Value:
    """Of the rows that are sent to one place, the last stays."""
    places, data = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    rows = g.op("Concat", *(_rows(g, x, ids) for x, ids in zip(data, places, strict=True)), axis=0)
    flat = g.op("Concat", *(vector(g, ids) for ids in places), axis=0)
    flat = require(g, flat, "an index is negative", Term(g, flat) >= 0)
    blank = full(g, [id_count(g, flat)], 0, np.dtype(np.int64))
    return g.op("Gather", rows, g.op("ScatterElements", blank, flat, count_to(g, g.size(flat, 0)), reduction="max"))


@tensorflow_op("HistogramFixedWidth")
def histogram(g: Builder, node: Node, x: Value, ends: Value, count: Value) -> Value:
    """What lies outside the range goes to the first bin or the last."""
    low, high = (Term(g, g.op("Gather", ends, index)) for index in (0, 1))
    bins = Term(g, count).cast(np.float64)
    place = (larger(Term(g, x), low) - low).like(bins) / ((high - low).like(bins) / bins)
    ids = vector(g, smaller(place, bins - 1).value)
    return g.cast(combine(g, full_like(g, ids, 1), ids, number(g, count)), node.attr("dtype", np.int32))
