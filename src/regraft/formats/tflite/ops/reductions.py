"""Reductions, running totals, segments, sorting and searching."""

from regraft.core.dataflow import Node
from regraft.formats.tflite import tflite_op
from regraft.formats.tflite.ops.arithmetic import output_dtype
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import ordering, segments
from regraft.ops.operands import integer
from regraft.ops.reductions import reduce, running_sum


@tflite_op("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
def reduction(g: Builder, node: Node, x: Value, axes: Value) -> Value:
    return reduce(g, node.op.removeprefix("REDUCE_").lower(), x, axes, keep=node.attr("keep_dims"))


@tflite_op("ARG_MAX", "ARG_MIN")
def extreme_index(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    numbers, op = g.cast(x, "int32") if g.dtype(x).kind == "b" else x, node.op.title().replace("_", "")
    return g.cast(g.op(op, numbers, axis=integer(g, axis, "the axis"), keepdims=0), output_dtype(node))


@tflite_op("CUMSUM")
def cumulative_sum(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    return running_sum(g, x, axis, exclusive=node.attr("exclusive"), reverse=node.attr("reverse"))


@tflite_op("SEGMENT_SUM")
def sorted_segments(g: Builder, node: Node, x: Value, ids: Value) -> Value:
    return segments.sorted_segments(g, "sum", x, ids)


@tflite_op("UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_SUM")
def unsorted_segments(g: Builder, node: Node, x: Value, ids: Value, count: Value) -> Value:
    return segments.unsorted_segments(g, node.op.removeprefix("UNSORTED_SEGMENT_").lower(), x, ids, count)


@tflite_op("TOPK_V2")
def top_k(g: Builder, node: Node, x: Value, k: Value) -> list[Value]:
    return ordering.top_k(g, x, k, index_dtype=output_dtype(node, 1))


@tflite_op("UNIQUE")
def unique(g: Builder, node: Node, x: Value) -> list[Value]:
    return ordering.unique(g, x, index_dtype=output_dtype(node, 1))[:2]


@tflite_op("BUCKETIZE")
def bucketise(g: Builder, node: Node, x: Value) -> Value:
    return ordering.bucketise(g, x, node.attr("boundaries"))
