"""Slices, gathers and sequences. Indices are usually floats, and one that is out of range is clipped."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import at_least_1d, dtype_of, flag, integer, integers, need, numbers
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller, term, where
from regraft.ops import slicing
from regraft.ops.checks import in_range, require
from regraft.ops.indexing import one_hot, scatter, true_indices
from regraft.ops.operands import axis_of, ranked
from regraft.ops.shapes import count_to, full, move_axis, reshape, squeeze, unsqueeze
from regraft.ops.sizes import Size
from regraft.ops.slicing import END, Masks, part


@mxnet_op("slice")
def slice_axes(g: Builder, node: Node, x: Value) -> Value:
    starts, stops = numbers(node, "begin"), numbers(node, "end")
    steps = [1 if step is None else step for step in numbers(node, "step", *[1] * len(starts))]
    masks = Masks(*(sum(1 << axis for axis, at in enumerate(ends) if at is None) for ends in (starts, stops)))
    return slicing.strided_slice(g, x, [at or 0 for at in starts], [at or 0 for at in stops], steps, masks=masks)


@mxnet_op("slice_axis")
def slice_axis(g: Builder, node: Node, x: Value) -> Value:
    stop = node.attr("end", None)
    return part(g, x, integer(node, "axis"), integer(node, "begin"), END if stop is None else stop)


def _cut(g: Builder, x: Value, axis: int, start: Size, length: Size) -> Value:
    stop = compute(g, lambda start, length: start + length, start, length)
    fits = (term(g, start) >= 0, term(g, stop) <= term(g, g.size(x, axis)))
    return part(g, require(g, x, "the part that it takes does not lie within its input", *fits), axis, start, stop)


@mxnet_op("slice_like")
def slice_like(g: Builder, node: Node, x: Value, like: Value) -> Value:
    for axis in (axis_of(g, x, axis) for axis in integers(node, "axes", *range(g.rank(x)))):
        x = _cut(g, x, axis, 0, g.size(like, axis))
    return x


@mxnet_op("Crop")
def crop(g: Builder, node: Node, x: Value, like: Value | None = None) -> Value:
    plane = integers(node, "h_w", 0, 0)
    lengths = plane if like is None else g.sizes(ranked(g, like, 4))[2:]
    for axis, offset, length in zip((2, 3), integers(node, "offset", 0, 0), lengths, strict=True):
        middle = compute(g, lambda whole, length: (whole - length) // 2, g.size(ranked(g, x, 4), axis), length)
        x = _cut(g, x, axis, middle if flag(node, "center_crop") else offset, length)
    return x


@mxnet_op("reverse")
def reverse(g: Builder, node: Node, x: Value) -> Value:
    return slicing.reverse(g, x, integers(node, "axis"))


def _indices(g: Builder, node: Node, indices: Value, size: Size) -> Value:
    whole, mode = Term(g, g.cast(indices, np.int64)), node.choice("mode", "clip", "wrap", "raise")
    if mode == "raise":
        return in_range(g, whole.value, size, "an index")
    return (whole % size if mode == "wrap" else larger(smaller(whole, term(g, size) - 1), 0)).value


@mxnet_op("take")
def take(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    axis = integer(node, "axis", 0)
    return g.op("Gather", x, _indices(g, node, indices, g.size(x, axis)), axis=axis)


@mxnet_op("pick")
def pick(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    axis = axis_of(g, x, integer(node, "axis", -1))
    shape = [1 if other == axis else size for other, size in enumerate(g.sizes(x))]
    y = g.op("GatherElements", x, reshape(g, _indices(g, node, indices, g.size(x, axis)), shape), axis=axis)
    return y if flag(node, "keepdims") else at_least_1d(g, squeeze(g, y, [axis]))


@mxnet_op("gather_nd")
def gather_nd(g: Builder, node: Node, x: Value, indices: Value) -> Value:
    return at_least_1d(g, g.op("GatherND", x, move_axis(g, g.cast(indices, np.int64), 0, -1)))


@mxnet_op("scatter_nd")
def scatter_nd(g: Builder, node: Node, updates: Value, indices: Value) -> Value:
    zeros = full(g, integers(node, "shape"), 0, g.dtype(updates))
    return scatter(g, "update", zeros, move_axis(g, g.cast(indices, np.int64), 0, -1), updates)


@mxnet_op("boolean_mask")
def boolean_mask(g: Builder, node: Node, x: Value, mask: Value) -> Value:
    return g.op("Gather", x, true_indices(g, g.cast(ranked(g, mask, 1), np.bool_)), axis=node.choice("axis", 0))


@mxnet_op("one_hot")
def one_hot_codes(g: Builder, node: Node, indices: Value) -> Value:
    on, off = (g.constant(node.attr(*setting), dtype_of(node)) for setting in (("on_value", 1), ("off_value", 0)))
    return one_hot(g, indices, integer(node, "depth"), on, off)


@mxnet_op("SequenceMask", "SequenceLast", "SequenceReverse")
def sequence(g: Builder, node: Node, x: Value, lengths: Value | None = None) -> Value:
    axis, blank = node.choice("axis", 0, 1), node.attr("value", 0)
    need(flag(node, "use_sequence_length") == (lengths is not None), "use_sequence_length does not fit its inputs")
    if lengths is None:
        if node.op == "SequenceReverse":
            return slicing.reverse(g, x, [axis])
        return x if node.op == "SequenceMask" else g.op("Gather", x, -1, axis=axis)
    lengths = g.cast(ranked(g, lengths, 1), np.int64)
    if node.op == "SequenceReverse":
        return slicing.reverse_sequence(g, x, lengths, time_axis=axis, batch_axis=1 - axis)
    if node.op == "SequenceLast":
        last = (Term(g, lengths) - 1).op("Unsqueeze", [1]).value
        return g.op("GatherND", move_axis(g, x, axis, 1), last, batch_dims=1)
    inside = Term(g, unsqueeze(g, count_to(g, g.size(x, axis)), [1 - axis])) < unsqueeze(g, lengths, [axis])
    return where(Term(g, unsqueeze(g, inside.value, range(2, g.rank(x)))), x, blank).value
