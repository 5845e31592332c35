"""Gathers, scatters and one-hot codes. A negative index is an error, where ONNX would count it from the end."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.checks import in_range, require
from regraft.ops.operands import axis_of, integer
from regraft.ops.shapes import count_to, full, move_axis, unsqueeze
from regraft.ops.sizes import Size, number

REDUCTIONS = {"update": None, "add": "add", "sub": "add", "mul": "mul", "div": "mul", "max": "max", "min": "min"}


def as_indices(g: Builder, indices: Value) -> Value:
    g.hint(refuses_negative=True)
    if (known := g.known(indices)) is not None and known.min(initial=0) < 0:
        raise RegraftError(f"the index {known.min()} is out of range")
    return indices if g.dtype(indices) == np.int32 else g.cast(indices, np.int64)


def coordinates(g: Builder, indices: Value) -> Value:
    return g.cast(as_indices(g, indices), np.int64)


def gather(g: Builder, x: Value, indices: Value, axis: int | Value = 0, *, batch_dims: int = 0) -> Value:
    shared = batch_dims + g.rank(indices) if batch_dims < 0 else batch_dims
    if not shared:
        return g.op("Gather", x, as_indices(g, indices), axis=integer(g, axis, "the axis"))
    along = axis_of(g, x, axis)
    if along < shared:
        raise RegraftError(f"the axis {along} is one of the {shared} batch axes")
    places = g.op("Unsqueeze", coordinates(g, indices), [-1])
    y = g.op("GatherND", move_axis(g, x, along, shared), places, batch_dims=shared)
    after = g.rank(indices) + along - shared
    axes = [*range(shared), *range(g.rank(indices), after), *range(shared, g.rank(indices)), *range(after, g.rank(y))]
    return g.transpose(y, axes)


def gather_nd(g: Builder, x: Value, indices: Value) -> Value:
    return g.op("GatherND", x, coordinates(g, indices))


def scatter(g: Builder, kind: str, x: Value, places: Value, updates: Value) -> Value:
    """`kind` is a key of REDUCTIONS. The last axis of `places` holds int64 coordinates, which are not checked."""
    if kind == "div":
        ones = g.op("Expand", g.constant(1, g.dtype(x)), g.op("Shape", x))
        return g.op("Div", x, scatter(g, "mul", ones, places, updates))
    return g.op("ScatterND", x, places, g.op("Neg", updates) if kind == "sub" else updates, reduction=REDUCTIONS[kind])


def scatter_nd(g: Builder, kind: str, x: Value, indices: Value, updates: Value) -> Value:
    places = coordinates(g, indices)
    if places.shape is not None and g.rank(places) == 1:  # a list of rows, and not one coordinate
        places = g.op("Unsqueeze", places, [1])
    return scatter(g, kind, x, places, updates)


def scatter_into_zeros(g: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates to one place are summed."""
    if g.dtype(updates) == np.bool_:
        return g.cast(scatter_into_zeros(g, indices, g.cast(updates, np.int32), shape), np.bool_)
    return scatter_nd(g, "add", full(g, shape, 0, g.dtype(updates)), indices, updates)


def hot(g: Builder, indices: Value, depth: Size, axis: int = -1) -> Value:
    """Booleans, with a new axis. ONNX's OneHot would wrap negative indices around."""
    behind = -1 - axis if axis < 0 else g.rank(indices) - axis
    classes = unsqueeze(g, count_to(g, depth), range(1, behind + 1))
    return g.op("Equal", g.op("Unsqueeze", g.cast(indices, np.int64), [axis]), classes)


def one_hot(g: Builder, indices: Value, depth: int | Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return g.op("Where", hot(g, indices, number(g, depth), axis), on, off)


def true_places(g: Builder, x: Value) -> Value:
    """One row of coordinates for each cell that is not zero."""
    return g.transpose(g.op("NonZero", g.cast(x, np.bool_)), [1, 0])


def true_indices(g: Builder, flags: Value) -> Value:
    """Where a vector is true. The result is known before the run if the vector is."""
    known = g.known(flags)
    return g.op("Reshape", g.op("NonZero", flags), [-1]) if known is None else g.constant(np.flatnonzero(known))


def invert_permutation(g: Builder, order: Value) -> Value:
    places = g.cast(count_to(g, g.size(order, 0)), g.dtype(order))
    checked = g.cast(in_range(g, order, g.size(order, 0), "an entry"), np.int64)
    inverse = g.op("ScatterND", order, g.op("Unsqueeze", checked, [1]), places)
    return require(g, inverse, "an entry is repeated", Term(g, g.op("Gather", inverse, order)) == places)
