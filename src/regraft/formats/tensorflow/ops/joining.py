"""Ops that join tensors, cut them into several, or pad them."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.formats.tensorflow.ops.segments import combine
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain, term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import require
from regraft.ops.operands import MOST_RESULTS, axis_of, integer, scalar, vector, within
from regraft.ops.shapes import count_to, move_axis
from regraft.ops.sizes import entries


@tensorflow_op("ConcatV2")
def concat(g: Builder, node: Node, *operands: Value) -> Value:
    return g.op("Concat", *operands[:-1], axis=integer(g, operands[-1], "the axis"))


@tensorflow_op("Concat")
def concat_with_axis_first(g: Builder, node: Node, axis: Value, *xs: Value) -> Value:
    return concat(g, node, *xs, axis)


@tensorflow_op("ConcatOffset")
def concat_offsets(g: Builder, node: Node, axis: Value, *shapes: Value) -> list[Value]:
    along, start, offsets = integer(g, axis, "the axis"), 0, []
    for shape in shapes:
        sizes = entries(g, shape)
        offset = [0] * len(sizes)
        offset[along] = start
        offsets.append(g.cast(g.ints(offset), g.dtype(shape)))
        start = compute(g, lambda a, b: a + b, start, sizes[along])
    return offsets


@tensorflow_op("Pack")
def stack(g: Builder, node: Node, *xs: Value) -> Value:
    axis = node.attr("axis", 0)
    return g.op("Concat", *(g.op("Unsqueeze", x, [axis]) for x in xs), axis=axis)


@tensorflow_op("Unpack")
def unstack(g: Builder, node: Node, x: Value) -> list[Value]:
    axis, count = node.attr("axis", 0), within("num", node.attr("num"), 0, MOST_RESULTS)
    if x.shape is not None and g.shape(x)[axis_of(g, x, axis)] not in (None, count):
        raise RegraftError(f"axis {axis} has size {g.shape(x)[axis]}, and is unstacked into {count}")
    pieces = g.ops("Split", count, x, [1] * count, axis=axis) if count > 1 else [x][:count]
    return [g.op("Squeeze", piece, [axis]) for piece in pieces]


@tensorflow_op("Split")
def split(g: Builder, node: Node, axis: Value, x: Value) -> list[Value]:
    along, count = integer(g, axis, "the axis"), within("num_split", node.attr("num_split"), 1, MOST_RESULTS)
    length = None if x.shape is None else g.shape(x)[axis_of(g, x, along)]
    if (length or 0) % count:
        raise RegraftError(f"a size of {length} cannot be split into {count} equal parts")
    if count == 1:
        return [x]
    if length is None:  # ONNX would make the last part shorter
        even = Term(g, g.op("Gather", g.op("Shape", x), along)) % count == 0
        x = require(g, x, f"the axis cannot be split into {count} equal parts", even)
        return g.ops("Split", count, x, axis=along, num_outputs=count)
    return g.ops("Split", count, x, [length // count] * count, axis=along)


@tensorflow_op("SplitV")
def split_unevenly(g: Builder, node: Node, x: Value, lengths: Value, axis: Value) -> list[Value]:
    along, count = integer(g, axis, "the axis"), within("num_split", node.attr("num_split"), 1, MOST_RESULTS)
    given = [term(g, length) for length in entries(g, lengths, count)]
    rest = term(g, g.op("Gather", g.op("Shape", x), along)) - 1 - sum(given)  # one length may be -1
    return g.ops("Split", count, x, g.ints([plain(where(n == -1, rest, n)) for n in given]), axis=along)


def _onnx_pads(g: Builder, paddings: Value) -> Value:
    return vector(g, g.transpose(g.cast(paddings, np.int64), [1, 0]))


@tensorflow_op("Pad", "PadV2")
def pad(g: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    known = g.known(paddings)
    if known is not None and not known.any():
        return x
    if known is not None and known.min() < 0:
        raise RegraftError(f"the paddings {known.tolist()} must not be negative")
    y = g.op("Pad", x, _onnx_pads(g, paddings), None if value is None else scalar(g, value))
    return require(g, y, "a padding is negative", Term(g, paddings) >= 0)


@tensorflow_op("MirrorPad")
def mirror_pad(g: Builder, node: Node, x: Value, paddings: Value) -> Value:
    """SYMMETRIC repeats the edge, and ONNX has no such mode."""
    x = require(g, x, "a padding is negative", Term(g, paddings) >= 0)
    if node.choice("mode", "REFLECT", "SYMMETRIC") == "REFLECT":
        return g.op("Pad", x, _onnx_pads(g, paddings), mode="reflect")
    amounts = entries(g, paddings)
    if all(amount in (0, 1) for amount in amounts):
        return g.op("Pad", x, _onnx_pads(g, paddings), mode="edge")
    for axis, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if pair != (0, 0):
            x = g.op("Gather", x, mirrored(g, g.size(x, axis), *pair, symmetric=True), axis=axis)
    return x


def mirrored(g: Builder, size: Any, before: Any, after: Any, symmetric: bool) -> Any:
    """For each cell of a padded axis, the cell that it shows."""
    size, before, after = (term(g, n) for n in (size, before, after))
    cell = Term(g, count_to(g, plain(size + after), plain(-before)))
    shown = where(cell < 0, -symmetric - cell, where(cell < size, cell, 2 * size - 2 + symmetric - cell)).value
    return require(g, shown, "a padding is longer than its axis", larger(before, after) < size + int(symmetric))


@tensorflow_op("MirrorPadGrad")
def mirror_pad_gradient(g: Builder, node: Node, dy: Value, paddings: Value) -> Value:
    symmetric, amounts = node.choice("mode", "REFLECT", "SYMMETRIC") == "SYMMETRIC", entries(g, paddings)
    for axis, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if pair != (0, 0):
            size = compute(g, lambda n, before, after: n - before - after, g.size(dy, axis), *pair)
            sums = combine(g, move_axis(g, dy, axis, 0), mirrored(g, size, *pair, symmetric), size)
            dy = move_axis(g, sums, 0, axis)
    return dy


@tensorflow_op("ParallelConcat")
def concat_rows(g: Builder, node: Node, *xs: Value) -> Value:
    ignore(node, "shape")
    return g.op("Concat", *xs, axis=0)
