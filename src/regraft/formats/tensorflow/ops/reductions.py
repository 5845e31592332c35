"""Reductions, running totals, and the ops that group rows by a list of ids."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.ops import segments
from regraft.ops.checks import require
from regraft.ops.indexing import as_indices
from regraft.ops.operands import integer, vector
from regraft.ops.reductions import reduce, running_product, running_sum
from regraft.ops.shapes import count_to, full, full_like, reshape
from regraft.ops.sizes import number, product
from regraft.ops.slicing import part

tensorflow_op.functions({"DynamicStitch": segments.stitch, "ParallelDynamicStitch": segments.stitch})


@tensorflow_op("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
def reduction(g: Builder, node: Node, x: Value, axes: Value) -> Value:
    kind = "euclidean_norm" if node.op == "EuclideanNorm" else node.op.lower()
    return reduce(g, kind, x, axes, keep=node.attr("keep_dims", False))


@tensorflow_op("ArgMax", "ArgMin")
def extreme_index(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    g.hint(skips_nan=True)
    numbers = g.cast(x, np.int32) if g.dtype(x) == np.bool_ else x
    index = g.op(node.op, numbers, axis=integer(g, axis, "the axis"), keepdims=0)
    return g.cast(index, node.attr("output_type", np.int64))


@tensorflow_op("Cumprod", "Cumsum")
def cumulative(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    running = running_sum if node.op == "Cumsum" else running_product
    return running(g, x, axis, exclusive=node.attr("exclusive", False), reverse=node.attr("reverse", False))


@tensorflow_op("UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd", "UnsortedSegmentSum")
def unsorted_segments(g: Builder, node: Node, x: Value, ids: Value, count: Value) -> Value:
    return segments.unsorted_segments(g, node.op.removeprefix("UnsortedSegment").lower(), x, ids, count)


@tensorflow_op("SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum")
def sorted_segments(g: Builder, node: Node, x: Value, ids: Value) -> Value:
    return segments.sorted_segments(g, node.op.removeprefix("Segment").lower(), x, ids)


@tensorflow_op(*(f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")))
def sparse_segments(g: Builder, node: Node, x: Value, rows: Value, ids: Value, count: Value | None = None) -> Value:
    node.ignore("sparse_gradient")
    kind = node.op.removeprefix("SparseSegment").removesuffix("WithNumSegments").lower()
    return segments.sorted_segments(g, kind, g.op("Gather", x, as_indices(g, vector(g, rows))), ids, count)


@tensorflow_op("DynamicPartition")
def partition(g: Builder, node: Node, x: Value, ids: Value) -> list[Value]:
    return segments.partition(g, x, ids, node.attr("num_partitions"))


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
    counts = segments.combine(g, ones if binary else amounts, flat, product(g, shape))
    return reshape(g, g.op("Min", counts, 1) if binary else counts, shape)


@tensorflow_op("HistogramFixedWidth")
def histogram(g: Builder, node: Node, x: Value, ends: Value, count: Value) -> Value:
    """What lies outside the range goes to the first bin or the last."""
    low, high = (Term(g, g.op("Gather", ends, index)) for index in (0, 1))
    bins = Term(g, count).cast(np.float64)
    place = (larger(Term(g, x), low) - low).like(bins) / ((high - low).like(bins) / bins)
    ids = vector(g, smaller(place, bins - 1).value)
    return g.cast(segments.combine(g, full_like(g, ids, 1), ids, number(g, count)), node.attr("dtype", np.int32))
