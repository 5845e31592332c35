"""Slices and reversals."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller, term, where
from regraft.ops.checks import require
from regraft.ops.operands import Integers, axis_of, integers, vector
from regraft.ops.shapes import unsqueeze
from regraft.ops.sizes import Size, entries, fixed, number

END = np.iinfo(np.int64).max  # as the end of a slice: all that is left


class Masks(NamedTuple):
    """Bit i of each mask says how entry i of a strided slice is read."""

    begin: int = 0  # it has no start
    end: int = 0  # it has no stop
    ellipsis: int = 0  # it is `...`
    new_axis: int = 0  # it is `None`
    shrink_axis: int = 0  # it is one index, and not a range


def part(g: Builder, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
    return g.op("Slice", x, g.ints([start]), g.ints([stop]), [axis], None if step == 1 else [step])


def slice_by_size(g: Builder, x: Value, begin: Integers, size: Integers) -> Value:
    """A size of -1 takes all that is left."""
    rank = None if x.shape is None else g.rank(x)
    starts, lengths = entries(g, begin, rank), entries(g, size, rank)
    shape = g.shape(g.declare(x, (None,) * len(starts)))
    for start, length, whole in zip(fixed(starts), fixed(lengths), shape, strict=True):
        if start is not None and length is not None and whole is not None and not _lies_within(g, start, length, whole):
            raise RegraftError(f"{length} cells from {start} do not lie within a size of {whole}")
    axes = [axis for axis, whole in enumerate(shape) if starts[axis] != 0 or lengths[axis] not in (-1, whole)]
    if not axes:
        return x
    checks = [_lies_within(g, starts[axis], lengths[axis], g.size(x, axis)) for axis in axes]
    stops = [compute(g, lambda at, n: where(n == -1, END, at + n), starts[axis], lengths[axis]) for axis in axes]
    y = g.op("Slice", x, g.ints([starts[axis] for axis in axes]), g.ints(stops), axes)
    y = require(g, y, "the slice does not lie within its input", *checks)
    return g.declare(y, tuple(n if isinstance(n, int) and n >= 0 else None for n in lengths))


def _lies_within(g: Builder, *sizes: Size) -> Term | bool:
    """ONNX stops at the end of an axis, and counts a negative start from there."""
    start, length, whole = (term(g, size) for size in sizes)
    if isinstance(start, int) and isinstance(length, int):
        return start >= 0 and length >= -1 and whole >= start + max(length, 0)
    slack: Term = smaller(smaller(start, length + 1), whole - start - larger(length, 0))
    return slack >= 0


def strided_slice(g: Builder, x: Value, begin: Integers, end: Integers, strides: Integers, *, masks: Masks) -> Value:
    """Python's indexing. Axes after an ellipsis are counted from the end, so the rank need not be known."""
    steps = integers(g, vector(g, strides), "the strides")
    starts, stops = entries(g, begin, len(steps)), entries(g, end, len(steps))
    no_start, no_stop, ellipsis, new, shrunk = ({i for i in range(len(steps)) if mask >> i & 1} for mask in masks)
    if len(ellipsis) > 1 or 0 in steps:
        raise RegraftError("a slice may have no stride of 0, and only one ellipsis")
    new -= ellipsis
    shrunk -= ellipsis | new
    gap = min(ellipsis, default=len(steps))
    axis_in, axis_out = _axes(len(steps), gap, new), _axes(len(steps), gap, shrunk)
    if x.shape is not None and len(axis_in) > g.rank(x):
        raise RegraftError(f"{len(axis_in)} axes are indexed in an input of rank {g.rank(x)}")

    ranges = {
        axis: (None if i in no_start else starts[i], None if i in no_stop else stops[i], steps[i])
        for i, axis in axis_in.items()
        if i not in shrunk
    }
    x = _slice(g, x, ranges)
    for i in sorted(shrunk, key=lambda i: -abs(axis_in[i])):  # in this order, none moves another
        x = _pick(g, x, axis_in[i], starts[i])
    return unsqueeze(g, x, [axis_out[i] for i in sorted(new)])


def _slice(g: Builder, x: Value, ranges: Mapping[int, tuple[Size | None, Size | None, int]]) -> Value:
    """`ranges` has a start, a stop and a step for each axis."""
    cuts = {axis: cut for axis, cut in ranges.items() if cut not in ((None, None, 1), (0, None, 1))}
    if not cuts:
        return x
    starts, stops = zip(*(_bounds(g, x, axis, *cut) for axis, cut in cuts.items()), strict=True)
    steps = [step for _, _, step in cuts.values()]
    return g.op("Slice", x, g.ints(starts), g.ints(stops), list(cuts), None if set(steps) == {1} else steps)


def _axes(count: int, gap: int, skipped: set[int]) -> dict[int, int]:
    """The axis that each entry of an index stands for, when the entry `gap` is the ellipsis."""
    head, tail = ([i for i in side if i not in skipped] for side in (range(gap), range(gap + 1, count)))
    return {i: axis for axis, i in enumerate(head)} | {i: axis for axis, i in enumerate(tail, -len(tail))}


def _bounds(g: Builder, x: Value, axis: int, start: Size | None, stop: Size | None, step: int) -> tuple[Size, Size]:
    if step > 0:
        return 0 if start is None else start, END if stop is None else stop
    stop = -END if stop is None else stop
    if start is None or (isinstance(start, int) and start >= -1):
        return -1 if start is None else start, stop
    # Going backwards from before the first cell, Python gives nothing and ONNX gives that cell.
    size = number(g, g.op("Gather", g.op("Shape", x), axis))
    return start, compute(g, lambda start, stop, size: where(start < -size, 0, stop), start, stop, size)


def _pick(g: Builder, x: Value, axis: int, index: Size) -> Value:
    size = None if x.shape is None else g.shape(x)[axis]
    if isinstance(index, int) and size is not None and not -size <= index < size:
        raise RegraftError(f"the index {index} is out of range for a size of {size}")
    return g.op("Gather", x, index, axis=axis)


def reverse(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return x
    y = g.op("Slice", x, [-1] * len(axes), [-END] * len(axes), list(axes), [-1] * len(axes))
    y.shape = None if x.shape is None else x.shape.copy()
    return y


def reverse_sequence(g: Builder, x: Value, lengths: Value, *, time_axis: int, batch_axis: int) -> Value:
    time, batch = axis_of(g, x, time_axis), axis_of(g, x, batch_axis)
    order = [*sorted((time, batch)), *(axis for axis in range(g.rank(x)) if axis not in (time, batch))]
    axes = {"time_axis": order.index(time), "batch_axis": order.index(batch)}  # ONNX wants them first
    y = g.op("ReverseSequence", g.transpose(x, order), vector(g, lengths), **axes)
    return g.transpose(y, np.argsort(order).tolist())


def roll(g: Builder, x: Value, shifts: Value, axes: Value) -> Value:
    listed = [axis_of(g, x, axis) for axis in integers(g, axes, "the axes")]
    for axis, shift in zip(listed, entries(g, shifts, len(listed)), strict=True):
        cut = compute(g, lambda shift, size: -shift % larger(size, 1), shift, g.size(x, axis))
        x = g.declare(g.op("Concat", part(g, x, axis, cut, END), part(g, x, axis, 0, cut), axis=axis), g.shape(x))
    return x
