"""Slices and reversals, and the ops that write into a slice."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute, larger, smaller, term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import require
from regraft.ops.operands import axis_of, integers, vector
from regraft.ops.shapes import count_to, full, unsqueeze
from regraft.ops.sizes import Size, entries, number
from regraft.ops.slicing import END, part

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@tensorflow_op("Slice")
def slice_by_size(g: Builder, node: Node, x: Value, begin: Value, size: Value) -> Value:
    rank = None if x.shape is None else g.rank(x)
    starts, lengths = entries(g, begin, rank), entries(g, size, rank)
    shape = g.shape(g.declare(x, (None,) * len(starts)))
    for start, length, whole in zip(starts, lengths, shape, strict=True):
        if not isinstance(start, int) or not isinstance(length, int) or whole is None:
            continue
        if start < 0 or length < -1 or start + max(length, 0) > whole:
            raise RegraftError(f"{length} cells from {start} do not lie within a size of {whole}")
    axes = [axis for axis, whole in enumerate(shape) if starts[axis] != 0 or lengths[axis] not in (-1, whole)]
    if not axes:
        return x
    checks = [_lies_within(g, starts[axis], lengths[axis], g.size(x, axis)) for axis in axes]
    stops = [compute(g, lambda at, n: where(n == -1, END, at + n), starts[axis], lengths[axis]) for axis in axes]
    y = g.op("Slice", x, g.ints([starts[axis] for axis in axes]), g.ints(stops), axes)
    y = require(g, y, "the slice does not lie within its input", *checks)
    return g.declare(y, tuple(n if isinstance(n, int) and n >= 0 else None for n in lengths))


def _lies_within(g: Builder, *sizes: Size) -> Any:
    """ONNX stops at the end of an axis, and counts a negative start from there."""
    start, length, whole = (term(g, size) for size in sizes)
    if isinstance(start, int) and isinstance(length, int):
        return start >= 0 and length >= -1 and whole >= start + max(length, 0)
    return smaller(smaller(start, length + 1), whole - start - larger(length, 0)) >= 0


@tensorflow_op("StridedSlice")
def strided_slice(g: Builder, node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Python's indexing. Axes after an ellipsis are counted from the end, so the rank need not be known."""
    steps = integers(g, strides, "the strides")
    starts, stops = entries(g, begin, len(steps)), entries(g, end, len(steps))
    open_start, open_stop, ellipsis, new, shrunk = (
        {i for i in range(len(steps)) if node.attr(mask, 0) >> i & 1} for mask in _MASKS
    )
    if len(ellipsis) > 1 or 0 in steps:
        raise RegraftError("a slice may have no stride of 0, and only one ellipsis")
    new -= ellipsis
    shrunk -= ellipsis | new
    gap = min(ellipsis, default=len(steps))
    axis_in, axis_out = (_axes(len(steps), gap, skipped) for skipped in (new, shrunk))
    if x.shape is not None and len(axis_in) > g.rank(x):
        raise RegraftError(f"{len(axis_in)} axes are indexed in an input of rank {g.rank(x)}")

    ranges = []
    for i, axis in axis_in.items():
        start, stop = None if i in open_start else starts[i], None if i in open_stop else stops[i]
        if i not in shrunk and (start not in (None, 0) or stop is not None or steps[i] != 1):
            ranges.append((*_bounds(g, x, axis, start, stop, steps[i]), axis, steps[i]))
    if ranges:
        firsts, lasts, axes, by = zip(*ranges, strict=True)
        x = g.op("Slice", x, g.ints(firsts), g.ints(lasts), list(axes), None if set(by) == {1} else list(by))
    for i in sorted(shrunk, key=lambda i: -abs(axis_in[i])):  # in this order, none moves another
        x = _pick(g, x, axis_in[i], starts[i])
    return unsqueeze(g, x, [axis_out[i] for i in sorted(new)])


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
    # Going backwards from before the first cell, TensorFlow gives nothing and ONNX gives that cell.
    size = number(g, g.op("Gather", g.op("Shape", x), axis))
    return start, compute(g, lambda start, stop, size: where(start < -size, 0, stop), start, stop, size)


def _pick(g: Builder, x: Value, axis: int, index: Size) -> Value:
    size = None if x.shape is None else g.shape(x)[axis]
    if isinstance(index, int) and size is not None and not -size <= index < size:
        raise RegraftError(f"the index {index} is out of range for a size of {size}")
    return g.op("Gather", x, index, axis=axis)


def _write(g: Builder, node: Node, x: Value, bounds: tuple[Value, ...], values: Value) -> Value:
    """Slice a tensor of cell numbers, to learn where the values go."""
    shape = g.op("Shape", x)
    cells = g.op("Reshape", count_to(g, number(g, g.op("Size", x))), shape, allowzero=1)
    chosen = strided_slice(g, node, cells, *bounds)
    flat = [g.op("Reshape", value, [-1]) for value in (x, chosen, g.op("Expand", values, g.op("Shape", chosen)))]
    return g.op("Reshape", g.op("ScatterElements", *flat), shape, allowzero=1)


@tensorflow_op("StridedSliceGrad")
def strided_slice_gradient(g: Builder, node: Node, shape: Value, *operands: Value) -> Value:
    return _write(g, node, full(g, shape, 0, g.dtype(operands[3])), operands[:3], operands[3])


@tensorflow_op("TensorStridedSliceUpdate")
def strided_slice_update(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    return _write(g, node, x, operands[:3], operands[3])


@tensorflow_op("Reverse", "ReverseV2")
def reverse(g: Builder, node: Node, x: Value, which: Value) -> Value:
    listed = integers(g, which, "the axes")
    axes = listed if node.op == "ReverseV2" else [axis for axis, flag in enumerate(listed) if flag]
    if not axes:
        return x
    y = g.op("Slice", x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))
    y.shape = None if x.shape is None else x.shape.copy()
    return y


@tensorflow_op("ReverseSequence")
def reverse_sequence(g: Builder, node: Node, x: Value, lengths: Value) -> Value:
    time, batch = axis_of(g, x, node.attr("seq_dim")), axis_of(g, x, node.attr("batch_dim", 0))
    order = [*sorted((time, batch)), *(axis for axis in range(g.rank(x)) if axis not in (time, batch))]
    axes = {"time_axis": order.index(time), "batch_axis": order.index(batch)}  # ONNX wants them first
    y = g.op("ReverseSequence", g.transpose(x, order), vector(g, lengths), **axes)
    return g.transpose(y, np.argsort(order).tolist())


@tensorflow_op("Roll")
def roll(g: Builder, node: Node, x: Value, shifts: Value, axes: Value) -> Any:
    listed = [axis_of(g, x, axis) for axis in integers(g, axes, "the axes")]
    for axis, shift in zip(listed, entries(g, shifts, len(listed)), strict=True):
        cut = compute(g, lambda shift, size: -shift % larger(size, 1), shift, g.size(x, axis))
        x = g.declare(g.op("Concat", part(g, x, axis, cut, END), part(g, x, axis, 0, cut), axis=axis), g.shape(x))
    return x
