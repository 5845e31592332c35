"""Slicing, gathering and scattering."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, input_or_ints, result_dtype
from regraft.graph.builder import Builder
from regraft.graph.common import Value, shape_of
from regraft.ops import indexing, ordering, segments, slicing
from regraft.ops.operands import integers, scalar
from regraft.ops.shapes import count_to
from regraft.ops.sizes import number

samediff_op.functions(
    {
        "dynamic_stitch": segments.stitch,
        "gather_nd": indexing.gather_nd,
        "invert_permutation": indexing.invert_permutation,
        "listdiff": ordering.difference,
        "roll": slicing.roll,
        "scatter_nd": indexing.scatter_into_zeros,
        "unique": ordering.unique,
        "unique_with_counts": ordering.unique,
    }
)


@samediff_op("slice")
def block(g: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    return slicing.slice_by_size(g, x, *(bounds or np.reshape(node.attr("ints"), (2, -1)).tolist()))


@samediff_op("strided_slice")
def strided(g: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    begin, ellipsis, end, new_axis, shrink_axis, *stored = node.attr("ints")
    masks = slicing.Masks(begin, end, ellipsis, new_axis, shrink_axis)
    return slicing.strided_slice(g, x, *(bounds or np.reshape(stored, (3, -1)).tolist()), masks=masks)


@samediff_op("gather")
def gather(g: Builder, node: Node, x: Value, indices: Value | None = None, axis: Value | None = None) -> Value:
    stored = node.attr("ints")[1:]
    along = argument(node, "ints", 0, 0) if axis is None or shape_of(axis) == (0,) else axis
    return indexing.gather(g, x, indices or g.constant(stored[0] if len(stored) == 1 else stored), along)


@samediff_op("reverse", "reverse_v2")
def reverse(g: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    return slicing.reverse(g, x, integers(g, input_or_ints(g, node, axes), "the axes"))


@samediff_op("reverse_sequence")
def reverse_sequence(g: Builder, node: Node, x: Value, lengths: Value) -> Value:
    time, batch = argument(node, "ints", 0), argument(node, "ints", 1, 0)
    return slicing.reverse_sequence(g, x, lengths, time_axis=time, batch_axis=batch)


@samediff_op("dynamic_partition")
def partition(g: Builder, node: Node, x: Value, ids: Value) -> list[Value]:
    return segments.partition(g, x, ids, len(node.attr("dtypes")))


@samediff_op("scatter_upd", "scatter_nd_update", "scatter_nd_add", "scatter_nd_sub")
@samediff_op(*(f"scatter_{kind}" for kind in indexing.REDUCTIONS))
def scatter(g: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    kind = "update" if node.op == "scatter_upd" else node.op.rpartition("_")[2]
    indices = g.cast(indices, np.int64)
    return indexing.scatter(g, kind, x, indices if "_nd_" in node.op else g.op("Unsqueeze", indices, [-1]), updates)


@samediff_op("onehot")
def one_hot(g: Builder, node: Node, indices: Value, depth: Value | None = None, *values: Value) -> Value:
    on, off = values or (g.constant(argument(node, "floats", i, 1 - i), result_dtype(node)) for i in range(2))
    count, axis = depth or argument(node, "ints", 1), argument(node, "ints", 0, -1)
    return indexing.one_hot(g, g.cast(indices, np.int64), count, on, off, axis=axis)


@samediff_op("sequence_mask")
def sequence_mask(g: Builder, node: Node, lengths: Value, width: Value | None = None) -> Value:
    """ND4J widens the mask to the longest of the lengths."""
    lengths = g.cast(lengths, np.int64)
    least = g.constant(argument(node, "ints", 0, 0)) if width is None else scalar(g, g.cast(width, np.int64))
    count = number(g, g.op("Max", g.op("ReduceMax", lengths, keepdims=0), least))
    return g.op("Less", count_to(g, count), g.op("Unsqueeze", lengths, [-1]))
