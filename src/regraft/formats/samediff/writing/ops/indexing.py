"""Slicing, gathering and scattering. ND4J neither counts a negative index from the end nor checks any index."""

import math

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.samediff.writing.program import BOOL, INT64, Program, Var, resized
from regraft.formats.samediff.writing.registry import OnnxNode, writes

_FAR = 2**31 - 1


@writes("Slice")
def strided(
    sd: Program, node: OnnxNode, x: Var, starts: Var, ends: Var, axes: Var | None = None, steps: Var | None = None
) -> Var:
    count = starts.size(0)
    along = range(count) if axes is None else (axes.known("the axes") % x.rank).tolist()
    strides = [1] * count if steps is None else steps.known("the steps").tolist()
    for i, (axis, step) in enumerate(zip(along, strides, strict=True)):
        size = x.sizes[axis]
        if size is None or starts.tensor is None or ends.tensor is None:
            x = _computed_slice(sd, x, axis, step, _element(sd, starts, i), _element(sd, ends, i))
        else:
            start, end = max(int(starts.known("starts")[i]), -size), int(ends.known("ends")[i])
            x = sd.take(x, range(size)[start:end:step], axis)
    return x


def _element(sd: Program, vector: Var, i: int) -> Var:
    if vector.tensor is not None:
        return sd.constant(np.clip(vector.known("a bound")[i : i + 1], -_FAR, _FAR))
    return sd.cast(sd.slice(vector, {0: (i, 1)}), INT64)


def _computed_slice(sd: Program, x: Var, axis: int, step: int, start: Var, end: Var) -> Var:
    size = sd.vector([sd.size(x, axis)])
    highest = size if step > 0 else sd.binary("subtract", size, 1)
    start, end = (
        sd.binary("minimum", sd.binary("maximum", _from_front(sd, bound, size), lowest), highest)
        for bound, lowest in ((start, 0), (end, 0 if step > 0 else -1))
    )
    if step != 1:
        indices = sd.op("range", sd.reshape(start, []), sd.reshape(end, []), sd.constant(step), shape=(None,))
        return sd.gather(x, indices, axis)
    shape = resized(x, {axis: None})
    length = sd.binary("maximum", sd.binary("subtract", end, start), 0)
    starts = sd.vector([start if i == axis else 0 for i in range(x.rank)])
    return sd.op("slice", x, starts, sd.vector([length if i == axis else -1 for i in range(x.rank)]), shape=shape)


def _from_front(sd: Program, indices: Var, sizes: Var) -> Var:
    if indices.tensor is not None:
        known = indices.known("the indices")
        if known.min() >= 0:
            return sd.constant(known)
        if sizes.tensor is not None:
            return sd.constant(known + (known < 0) * sizes.known("the sizes"))
    indices = sd.cast(indices, INT64)
    return sd.binary("add", indices, sd.binary("multiply", sd.cast(sd.binary("less", indices, 0), INT64), sizes))


def _checked_indices(sd: Program, node: OnnxNode, indices: Var, sizes: Var) -> Var:
    """Counted from the front. One that is out of range stops the run, where ND4J would use whatever memory it hit."""
    refuses_negative = indices.tensor is None and node.hints.get("refuses_negative")
    places = sd.cast(indices, INT64) if refuses_negative else _from_front(sd, indices, sizes)
    if places.tensor is not None and sizes.tensor is not None:
        known = places.known("the indices")
        if ((known < 0) | (known >= sizes.known("the sizes"))).any():
            raise RegraftError("an index is out of range")
        return places
    inside = sd.binary("boolean_and", sd.binary("greater_equal", places, 0), sd.binary("less", places, sizes))
    return sd.checked(places, sd.reshape(inside, [None]), f"{sd.scope} has its indices in range")


@writes("Gather")
def gather(sd: Program, node: OnnxNode, x: Var, indices: Var) -> Var:
    axis = node.attr("axis", 0) % x.rank
    flat = _checked_indices(sd, node, sd.reshape(indices, [None]), sd.vector([sd.size(x, axis)]))
    y = sd.gather(x, flat, axis) if flat.tensor is None else sd.take(x, flat.known("the indices").tolist(), axis)
    if indices.rank == 1:
        return y
    sizes = [sd.size(x, i) for i in range(x.rank)]
    return sd.reshape(y, [*sizes[:axis], *(sd.size(indices, i) for i in range(indices.rank)), *sizes[axis + 1 :]])


def _rows(sd: Program, node: OnnxNode, x: Var, indices: Var, first: int = 0) -> Var:
    """Tuples of indices into the axes from `first` on, as positions among those axes flattened."""
    sizes = [x.size(axis) for axis in range(first, first + indices.size(-1))]
    strides = sd.constant([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
    scaled = sd.binary("multiply", _checked_indices(sd, node, indices, sd.constant(sizes)), strides)
    return sd.reduce("reduce_sum", scaled, [-1])


@writes("GatherND")
def gather_nd(sd: Program, node: OnnxNode, x: Var, indices: Var) -> Var:
    batch = node.attr("batch_dims", 0)
    depth, rows = batch + indices.size(-1), _rows(sd, node, x, indices, batch)
    if batch:
        count, each = (math.prod(map(x.size, axes)) for axes in (range(batch), range(batch, depth)))
        rows = sd.binary("add", sd.reshape(rows, [count, None]), sd.constant(np.arange(count)[:, None] * each))
    table = sd.regroup(x, [range(depth), range(depth, x.rank)])
    picked = sd.gather(table, sd.reshape(rows, [None]), 0)
    leading = [sd.size(indices, axis) for axis in range(indices.rank - 1)]
    return sd.reshape(picked, [*leading, *(sd.size(x, axis) for axis in range(depth, x.rank))])


@writes("GatherElements")
def gather_elements(sd: Program, node: OnnxNode, x: Var, indices: Var) -> Var:
    axis, sizes, shape = node.attr("axis", 0) % x.rank, list(map(x.size, range(x.rank))), indices.sizes
    grid = np.indices([1 if i == axis else indices.size(i) for i in range(x.rank)])
    places = _checked_indices(sd, node, indices, sd.constant(sizes[axis]))
    along = sd.binary("multiply", places, math.prod(sizes[axis + 1 :]))
    positions = sd.binary("add", along, sd.constant(np.ravel_multi_index(tuple(grid), sizes)))
    return sd.reshape(sd.gather(sd.reshape(x, [None]), sd.reshape(positions, [None]), 0), shape)


@writes("ScatterND")
def scatter_nd(sd: Program, node: OnnxNode, x: Var, indices: Var, updates: Var) -> Var:
    if (reduction := node.attr("reduction", "none")) not in ("none", "add", "mul", "max", "min") or x.dtype == BOOL:
        raise RegraftError(f"ND4J cannot scatter {x.dtype} with the reduction {reduction}")
    depth, rows = indices.size(-1), sd.reshape(_rows(sd, node, x, indices), [None])
    table = sd.regroup(x, [range(depth), range(depth, x.rank)])
    new = sd.regroup(updates, [range(indices.rank - 1), range(indices.rank - 1, updates.rank)])
    op, rows = ("scatter_nd_update", sd.unsqueeze(rows, [1])) if reduction == "none" else (f"scatter_{reduction}", rows)
    y = sd.op(op, table, rows, new, bools=[True])  # one row at a time, since indices may repeat
    return sd.reshape(y, [sd.size(x, axis) for axis in range(x.rank)])


@writes("OneHot")
def one_hot(sd: Program, node: OnnxNode, indices: Var, depth: Var, values: Var) -> Var:
    count, axis = int(depth.known("the depth").item()), node.attr("axis", -1) % (indices.rank + 1)
    classes = sd.constant(np.arange(count).reshape([count] + [1] * (indices.rank - axis)))
    wanted = sd.unsqueeze(_from_front(sd, sd.cast(indices, INT64), sd.constant(count)), [axis])
    off, on = (sd.reshape(value, []) for value in sd.split(values, 0, [1, 1]))
    return sd.select(sd.binary("equals", wanted, classes), on, off)


@writes("ReverseSequence")
def reverse_sequence(sd: Program, node: OnnxNode, x: Var, lengths: Var) -> Var:
    return sd.op("reverse_sequence", x, lengths, ints=[node.attr("time_axis", 0), node.attr("batch_axis", 1)])
