"""Gathers, scatters and one-hot codes."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import in_range
from regraft.ops.indexing import as_indices, hot
from regraft.ops.operands import axis_of, integer, vector
from regraft.ops.shapes import full, move_axis, unsqueeze
from regraft.ops.sizes import entries, number, product


@tensorflow_op("Gather")
def gather_rows(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    ignore(node, "validate_indices")
    return g.op("Gather", x, as_indices(g, indices))


@tensorflow_op("GatherV2")
def gather(g: Builder, node: Node, x: Value, indices: Value, axis: Value) -> Value:
    shared = node.attr("batch_dims", 0)
    shared += g.rank(indices) if shared < 0 else 0
    if not shared:
        return g.op("Gather", x, as_indices(g, indices), axis=integer(g, axis, "the axis"))
    along = axis_of(g, x, axis)
    if along < shared:
        raise RegraftError(f"the axis {along} is one of the {shared} batch axes")
    where = g.op("Unsqueeze", g.cast(as_indices(g, indices), np.int64), [-1])
    y = g.op("GatherND", move_axis(g, x, along, shared), where, batch_dims=shared)
    after = g.rank(indices) + along - shared
    axes = [*range(shared), *range(g.rank(indices), after), *range(shared, g.rank(indices)), *range(after, g.rank(y))]
    return g.transpose(y, axes)


def _coordinates(g: Builder, node: Node, indices: Value) -> Value:
    node.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    return g.cast(as_indices(g, indices), np.int64)


@tensorflow_op("GatherNd")
def gather_nd(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    return g.op("GatherND", x, _coordinates(g, node, indices))


_COMBINING = {"Add": "add", "Sub": "add", "Max": "max", "Min": "min", "Update": None}


@tensorflow_op(*(f"TensorScatter{name}" for name in _COMBINING))
def scatter_into(g: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    updates = g.op("Neg", updates) if node.op == "TensorScatterSub" else updates
    return _scatter(g, node, x, indices, updates, _COMBINING[node.op.removeprefix("TensorScatter")])


@tensorflow_op("ScatterNd")
def scatter(g: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates to one place are summed."""
    if g.dtype(updates) == np.bool_:
        return g.cast(scatter(g, node, indices, g.cast(updates, np.int32), shape), np.bool_)
    return _scatter(g, node, full(g, shape, 0, g.dtype(updates)), indices, updates, "add")


def _scatter(g: Builder, node: Node, x: Value, indices: Value, updates: Value, reduction: str | None) -> Value:
    where = _coordinates(g, node, indices)
    if where.shape is not None and g.rank(where) == 1:  # a list of rows, and not one coordinate
        where = g.op("Unsqueeze", where, [1])
    return g.op("ScatterND", x, where, updates, reduction=reduction)


@tensorflow_op("OneHot")
def one_hot(g: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return g.op("Where", hot(g, indices, number(g, depth), node.attr("axis", -1)), on, off)


@tensorflow_op("Where")
def true_places(g: Builder, node: Node, x: Value) -> Value:
    return g.transpose(g.op("NonZero", g.cast(x, np.bool_)), [1, 0])


@tensorflow_op("InplaceAdd", "InplaceSub", "InplaceUpdate")
def scatter_rows(g: Builder, node: Node, x: Value, rows: Value, updates: Value) -> Value:
    """Row numbers wrap around."""
    places = g.op("Unsqueeze", g.op("Mod", vector(g, rows), g.size(x, 0)), [1])
    updates = g.op("Neg", updates) if node.op == "InplaceSub" else updates
    return g.op("ScatterND", x, places, updates, reduction=_COMBINING[node.op.removeprefix("Inplace")])


@tensorflow_op("UnravelIndex")
def unravel(g: Builder, node: Node, indices: Value, shape: Value) -> Value:
    extents, behind = entries(g, shape), range(1, g.rank(indices) + 1)
    indices = in_range(g, indices, product(g, extents), "an index")
    strides = g.ints([product(g, extents[axis + 1 :]) for axis in range(len(extents))])
    places = Term(g, g.cast(indices, np.int64)) // unsqueeze(g, strides, behind) % unsqueeze(g, g.ints(extents), behind)
    return g.cast(places.value, g.dtype(indices))
