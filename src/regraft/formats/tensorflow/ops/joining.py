"""Padding."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain, term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import require
from regraft.ops.operands import scalar, vector
from regraft.ops.segments import combine
from regraft.ops.shapes import count_to, move_axis
from regraft.ops.sizes import entries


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
