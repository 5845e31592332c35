"""Slices, gathers, scatters and one-hot codes."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops import indexing, slicing
from regraft.ops.checks import in_range
from regraft.ops.operands import integers, vector
from regraft.ops.shapes import count_to, full, unsqueeze
from regraft.ops.sizes import entries, number, product, strides_of

tensorflow_op.functions(
    {
        "InvertPermutation": indexing.invert_permutation,
        "Roll": slicing.roll,
        "Slice": slicing.slice_by_size,
        "Where": indexing.true_places,
    }
)


@tensorflow_op("StridedSlice")
def strided_slice(g: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    masks = slicing.Masks(*(node.attr(f"{name}_mask", 0) for name in slicing.Masks._fields))
    return slicing.strided_slice(g, x, *bounds, masks=masks)


@tensorflow_op("TensorStridedSliceUpdate")
def strided_slice_update(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    """Slice a tensor of cell numbers, to learn where the values go."""
    *bounds, values = operands
    shape = g.op("Shape", x)
    cells = g.op("Reshape", count_to(g, number(g, g.op("Size", x))), shape, allowzero=1)
    chosen = strided_slice(g, node, cells, *bounds)
    flat = [g.op("Reshape", value, [-1]) for value in (x, chosen, g.op("Expand", values, g.op("Shape", chosen)))]
    return g.op("Reshape", g.op("ScatterElements", *flat), shape, allowzero=1)


@tensorflow_op("StridedSliceGrad")
def strided_slice_gradient(g: Builder, node: Node, shape: Value, *operands: Value) -> Value:
    return strided_slice_update(g, node, full(g, shape, 0, g.dtype(operands[3])), *operands)


@tensorflow_op("Reverse", "ReverseV2")
def reverse(g: Builder, node: Node, x: Value, which: Value) -> Value:
    listed = integers(g, which, "the axes")
    return slicing.reverse(g, x, listed if node.op == "ReverseV2" else np.flatnonzero(listed).tolist())


@tensorflow_op("ReverseSequence")
def reverse_sequence(g: Builder, node: Node, x: Value, lengths: Value) -> Value:
    return slicing.reverse_sequence(g, x, lengths, time_axis=node.attr("seq_dim"), batch_axis=node.attr("batch_dim", 0))


@tensorflow_op("Gather", "GatherV2")
def gather(g: Builder, node: Node, x: Value, indices: Value, axis: int | Value = 0) -> Value:
    node.ignore("validate_indices")
    return indexing.gather(g, x, indices, axis, batch_dims=node.attr("batch_dims", 0))


def stops_on_bad_indices(node: Node) -> None:
    node.choice("bad_indices_policy", "", "DEFAULT", "ERROR")


@tensorflow_op("GatherNd")
def gather_nd(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    stops_on_bad_indices(node)
    return indexing.gather_nd(g, x, indices)


@tensorflow_op("TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "TensorScatterSub", "TensorScatterUpdate")
def scatter_into(g: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    stops_on_bad_indices(node)
    return indexing.scatter_nd(g, node.op.removeprefix("TensorScatter").lower(), x, indices, updates)


@tensorflow_op("ScatterNd")
def scatter(g: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    stops_on_bad_indices(node)
    return indexing.scatter_into_zeros(g, indices, updates, shape)


@tensorflow_op("InplaceAdd", "InplaceSub", "InplaceUpdate")
def scatter_rows(g: Builder, node: Node, x: Value, rows: Value, updates: Value) -> Value:
    """Row numbers wrap around."""
    places = g.op("Unsqueeze", g.op("Mod", vector(g, rows), g.size(x, 0)), [1])
    return indexing.scatter(g, node.op.removeprefix("Inplace").lower(), x, places, updates)


@tensorflow_op("OneHot")
def one_hot(g: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return indexing.one_hot(g, indices, depth, on, off, axis=node.attr("axis", -1))


@tensorflow_op("UnravelIndex")
def unravel(g: Builder, node: Node, indices: Value, shape: Value) -> Value:
    extents, behind = entries(g, shape), range(1, g.rank(indices) + 1)
    indices = in_range(g, indices, product(g, extents), "an index")
    strides, sizes = (unsqueeze(g, x, behind) for x in (strides_of(g, extents), g.ints(extents)))
    return (Term(g, indices).cast(np.int64) // strides % sizes).cast(g.dtype(indices)).value
