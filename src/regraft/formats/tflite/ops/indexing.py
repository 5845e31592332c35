"""Slices, gathers, scatters, one-hot codes and lookups in tables."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tflite import tflite_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller
from regraft.ops import indexing, lookup, slicing
from regraft.ops.operands import integers, vector
from regraft.ops.quantisation import gather_rows
from regraft.ops.shapes import count_to, full, unsqueeze
from regraft.ops.sizes import entries, strides_of

tflite_op.functions(
    {
        "GATHER_ND": indexing.gather_nd,
        "SCATTER_ND": indexing.scatter_into_zeros,
        "SLICE": slicing.slice_by_size,
        "WHERE": indexing.true_places,
    }
)


@tflite_op("STRIDED_SLICE")
def strided_slice(g: Builder, node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """With `offset`, each end is counted from its start."""
    masks = slicing.Masks(*(node.attr(f"{name}_mask") for name in slicing.Masks._fields))
    stop = g.op("Add", begin, end) if node.attr("offset") else end
    return slicing.strided_slice(g, x, begin, stop, strides, masks=masks)


@tflite_op("DYNAMIC_UPDATE_SLICE")
def update_slice(g: Builder, node: Node, x: Value, update: Value, start: Value) -> Value:
    """The start is moved as far as it takes for the update to fit."""
    whole, cells = g.sizes(x), Term(g, g.constant(0))
    strides = entries(g, strides_of(g, whole))
    for axis, (first, size) in enumerate(zip(entries(g, start, len(whole)), g.sizes(update), strict=True)):
        first = compute(g, lambda at, n, room: larger(smaller(at, room - n), 0), first, size, whole[axis])
        along = Term(g, unsqueeze(g, count_to(g, size), range(1, len(whole) - axis)))
        cells = cells + (along + first) * strides[axis]
    flat = (g.op("Reshape", each, [-1]) for each in (x, cells.value, update))
    return g.declare(g.op("Reshape", g.op("ScatterElements", *flat), g.ints(whole), allowzero=1), g.shape(x))


@tflite_op("REVERSE_V2")
def reverse(g: Builder, node: Node, x: Value, axes: Value) -> Value:
    return slicing.reverse(g, x, integers(g, axes, "the axes"))


@tflite_op("REVERSE_SEQUENCE")
def reverse_sequence(g: Builder, node: Node, x: Value, lengths: Value) -> Value:
    return slicing.reverse_sequence(g, x, lengths, time_axis=node.attr("seq_dim"), batch_axis=node.attr("batch_dim"))


@tflite_op("GATHER")
def gather(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    return indexing.gather(g, x, indices, node.attr("axis"), batch_dims=node.attr("batch_dims"))


@tflite_op("EMBEDDING_LOOKUP")
def embedding(g: Builder, node: Node, indices: Value, table: Value) -> Value:
    return gather_rows(g, table, indexing.as_indices(g, indices))


@tflite_op("ONE_HOT")
def one_hot(g: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return indexing.one_hot(g, indices, depth, on, off, axis=node.attr("axis"))


@tflite_op("SPARSE_TO_DENSE")
def sparse_to_dense(g: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    node.ignore("validate_indices")  # the interpreter checks nothing
    places = indexing.coordinates(g, indices if g.rank(indices) == 2 else g.op("Reshape", indices, [-1, 1]))
    each = g.op("Expand", values, g.ints([g.size(places, 0)]))
    return indexing.scatter(g, "update", g.op("Expand", default, vector(g, shape)), places, each)


@tflite_op("HASHTABLE_FIND")
def find(g: Builder, node: Node, keys: Value, values: Value, wanted: Value, default: Value) -> Value:
    return lookup.find(g, keys, values, wanted, g.op("Reshape", default, []))


@tflite_op("HASHTABLE_SIZE")
def table_size(g: Builder, node: Node, keys: Value, values: Value) -> Value:
    return full(g, [1], len(lookup.rows_of(g, keys)), np.dtype(np.int64))
