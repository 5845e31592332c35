"""Slicing, gathering and scattering."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.samediff.ops.arguments import (
    argument,
    input_or_ints,
    register_as_tensorflow,
    result_dtype,
    tensorflow,
)
from regraft.graph.builder import Builder
from regraft.graph.common import Value, shape_of
from regraft.lower.registry import samediff_op
from regraft.ops.operands import scalar
from regraft.ops.shapes import count_to
from regraft.ops.sizes import number

_MASKS = ("begin_mask", "ellipsis_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")
_REDUCTIONS = {"update": "none", "add": "add", "sub": "add", "mul": "mul", "div": "mul", "max": "max", "min": "min"}

register_as_tensorflow({"gather_nd": "GatherNd", "scatter_nd": "ScatterNd", "roll": "Roll"})
register_as_tensorflow({"listdiff": "ListDiff", "unique": "Unique", "unique_with_counts": "UniqueWithCounts"})
register_as_tensorflow({"dynamic_stitch": "DynamicStitch"})
register_as_tensorflow(
    {"dynamic_partition": "DynamicPartition"}, lambda node: {"num_partitions": len(node.attr("dtypes"))}
)
register_as_tensorflow(
    {"reverse_sequence": "ReverseSequence"},
    lambda node: {"seq_dim": argument(node, "ints", 0), "batch_dim": argument(node, "ints", 1, 0)},
)


@samediff_op("slice")
def block(g: Builder, node: Node, x: Value, *bounds: Value) -> Any:
    return tensorflow(g, "Slice", x, *(bounds or np.reshape(node.attr("ints"), (2, -1))))


@samediff_op("strided_slice")
def strided(g: Builder, node: Node, x: Value, *bounds: Value) -> Any:
    masks, rest = node.attr("ints")[:5], node.attr("ints")[5:]
    given = bounds or np.reshape(rest, (3, -1))
    return tensorflow(g, "StridedSlice", x, *given, **dict(zip(_MASKS, masks, strict=True)))


@samediff_op("gather")
def gather(g: Builder, node: Node, x: Value, indices: Value | None = None, axis: Value | None = None) -> Any:
    stored = node.attr("ints")[1:]
    along = argument(node, "ints", 0, 0) if axis is None or shape_of(axis) == (0,) else axis
    return tensorflow(g, "GatherV2", x, indices or (stored[0] if len(stored) == 1 else stored), along)


@samediff_op("reverse", "reverse_v2")
def reverse(g: Builder, node: Node, x: Value, axes: Value | None = None) -> Any:
    return tensorflow(g, "ReverseV2", x, input_or_ints(g, node, axes))


@samediff_op(
    *(f"scatter_{name}" for name in _REDUCTIONS), "scatter_upd", "scatter_nd_update", "scatter_nd_add", "scatter_nd_sub"
)
def scatter(g: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    how = "update" if node.op == "scatter_upd" else node.op.rpartition("_")[2]
    indices = g.cast(indices, np.int64)
    updates = g.op("Neg", updates) if how == "sub" else g.op("Reciprocal", updates) if how == "div" else updates
    places = indices if "_nd_" in node.op else g.op("Unsqueeze", indices, [-1])
    return g.op("ScatterND", x, places, updates, reduction=_REDUCTIONS[how])


@samediff_op("onehot")
def one_hot(g: Builder, node: Node, indices: Value, depth: Value | None = None, *values: Value) -> Any:
    stored = (g.constant(argument(node, "floats", i, 1 - i), result_dtype(node)) for i in range(2))
    count = depth or argument(node, "ints", 1)
    return tensorflow(
        g, "OneHot", g.cast(indices, np.int64), count, *(values or stored), axis=argument(node, "ints", 0, -1)
    )


@samediff_op("sequence_mask")
def sequence_mask(g: Builder, node: Node, lengths: Value, width: Value | None = None) -> Value:
    """ND4J widens the mask to the longest of the lengths."""
    lengths = g.cast(lengths, np.int64)
    least = g.constant(argument(node, "ints", 0, 0)) if width is None else scalar(g, g.cast(width, np.int64))
    count = number(g, g.op("Max", g.op("ReduceMax", lengths, keepdims=0), least))
    return g.op("Less", count_to(g, count), g.op("Unsqueeze", lengths, [-1]))
