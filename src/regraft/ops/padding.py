"""Padding and cropping."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain, term, where
from regraft.graph.plain_builder import Operand
from regraft.ops.checks import require
from regraft.ops.operands import scalar, vector
from regraft.ops.shapes import count_to
from regraft.ops.sizes import Size, entries, fixed

PadMode = Literal["constant", "edge", "reflect", "symmetric"]  # as in NumPy


def pad(g: Builder, x: Value, paddings: Value, *, mode: PadMode = "constant", value: Value | None = None) -> Value:
    """`paddings` has a row for each axis: the cells to add before it, and after it. None may be negative."""
    if mode == "constant":
        return _pad_with_constant(g, x, paddings, value)
    x = require(g, x, "a padding is negative", Term(g, paddings) >= 0)
    if mode != "symmetric":
        return g.op("Pad", x, _onnx_pads(g, paddings), mode=mode)
    amounts = entries(g, paddings)  # ONNX has no symmetric mode
    if all(amount in (0, 1) for amount in amounts):
        return g.op("Pad", x, _onnx_pads(g, paddings), mode="edge")
    for axis, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if pair != (0, 0):
            x = g.op("Gather", x, mirrored_cells(g, g.size(x, axis), pair, symmetric=True), axis=axis)
    return x


def _pad_with_constant(g: Builder, x: Value, paddings: Value, value: Value | None) -> Value:
    known = g.known(paddings)
    if known is not None and not known.any():
        return x
    if known is not None and known.min() < 0:
        raise RegraftError(f"the paddings {known.tolist()} must not be negative")
    y = g.op("Pad", x, _onnx_pads(g, paddings), None if value is None else scalar(g, value))
    return require(g, y, "a padding is negative", Term(g, paddings) >= 0)


def _onnx_pads(g: Builder, paddings: Value) -> Value:
    return vector(g, g.transpose(g.cast(paddings, np.int64), [1, 0]))


def mirrored_cells(g: Builder, length: Size, pads: tuple[Size, Size], *, symmetric: bool) -> Value:
    """For each cell of a padded axis, the cell that it shows. Only a symmetric mirror repeats the edge."""
    size, before, after = (term(g, n) for n in (length, *pads))
    cell = Term(g, count_to(g, plain(size + after), plain(-before)))
    shown = where(cell < 0, -symmetric - cell, where(cell < size, cell, 2 * size - 2 + symmetric - cell)).value
    return require(g, shown, "a padding is longer than its axis", larger(before, after) < size + int(symmetric))


def pad_space(
    g: Builder, x: Value, before: Sequence[Size], after: Sequence[Size], value: Operand = None, *, first: int = 2
) -> Value:
    """Pad the axes from `first` on, which by default are the spatial axes of a channels-first tensor."""
    if {*before, *after} <= {0}:
        return x
    leading, trailing = [0] * first, [0] * (g.rank(x) - first - len(before))
    return g.op("Pad", x, g.ints([*leading, *before, *trailing, *leading, *after, *trailing]), value)


def crop_space(g: Builder, x: Value, before: Sequence[Size], after: Sequence[Size], *, first: int = 2) -> Value:
    """The inverse of `pad_space`."""
    if {*before, *after} <= {0}:
        return x
    stops = [compute(g, lambda n, cut: n - cut, g.size(x, axis), cut) for axis, cut in enumerate(after, first)]
    return g.op("Slice", x, g.ints(before), g.ints(stops), list(range(first, first + len(before))))


def pad_rows(g: Builder, x: Value, length: Size) -> Value:
    """Add rows of zeros, up to `length` in all."""
    missing = compute(g, lambda length, own: length - own, length, g.size(x, 0))
    return g.declare(pad_space(g, x, [0], [missing], first=0), (*fixed([length]), *g.shape(x)[1:]))
