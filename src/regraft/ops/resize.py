"""Resizing images.

TensorFlow, and those that follow it, find each source coordinate in float32 and read cubic weights from a table. Where
that makes the result differ from ONNX's Resize, or might, `resize` gathers the cells one axis at a time instead.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.graph.plain_builder import Attribute
from regraft.ops.joining import stack
from regraft.ops.layout import Layout
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to, move_axis, unsqueeze
from regraft.ops.sizes import Size, entries, fixed

Method = Literal["nearest", "linear", "cubic"]
Coordinates = Literal["asymmetric", "half_pixel", "align_corners"]  # where a new cell lies, under ONNX's names
Taps = list[tuple[Term, Term | None]]  # each output is a sum of source cells times weights; a weight of None is 1

_CUBIC_TABLE = 1024  # steps from one cell to the next
_DRIFT = 2**-15  # of a cell: the last digit of a coordinate below 512


def coordinates_from(*, align_corners: bool, half_pixel: bool) -> Coordinates:
    if align_corners and half_pixel:
        raise RegraftError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"


def image_size(g: Builder, size: Value) -> list[Size]:
    """The height and the width that a tensor asks for."""
    wanted = entries(g, size, 2)
    if any(isinstance(n, int) and n < 1 for n in wanted):
        raise RegraftError(f"an image cannot be resized to {fixed(wanted)}")
    return wanted


def upsample(g: Builder, x: Value, *, factors: Sequence[int], layout: Layout) -> Value:
    """Repeat each cell along each spatial axis."""
    x, scales = layout.enter(g, x, len(factors) + 2), np.array([1, 1, *factors], np.float32)
    return layout.leave(g, g.op("Resize", x, None, scales, **_attributes("nearest", "asymmetric")))


def interpolate(g: Builder, x: Value, sizes: Sequence[Size], *, method: Method, coordinates: Coordinates) -> Value:
    """ONNX's own Resize of a channels-first `x`, for a source whose rounding need not be followed."""
    shape = g.ints([g.size(x, 0), g.size(x, 1), *sizes])
    return g.op("Resize", x, None, None, shape, **_attributes(method, coordinates))


def resize(
    g: Builder, x: Value, sizes: Sequence[Size], *, method: Method, coordinates: Coordinates, layout: Layout
) -> Value:
    """To the height and width `sizes`. The result is float32, unless it only takes the nearest cells."""
    x = layout.enter(g, x if method == "nearest" else g.cast(x, np.float32), 4)
    old = [g.size(x, 2), g.size(x, 3)]
    if all(_onnx_agrees(g, before, after, method, coordinates) for before, after in zip(old, sizes, strict=True)):
        g.hint(float32_coordinates=None in fixed([*old, *sizes]))
        return layout.leave(g, interpolate(g, x, sizes, method=method, coordinates=coordinates))
    for axis in (3, 2):
        x = _sum_of_taps(g, x, axis, taps(g, old[axis - 2], sizes[axis - 2], method, coordinates))
    return layout.leave(g, g.declare(x, (None, None, *fixed(sizes))))


def _sum_of_taps(g: Builder, x: Value, axis: int, found: Taps) -> Value:
    """One Gather takes the cells of all taps. A product with a matrix would spread one NaN over its whole row."""
    cells, weights = [cell.value for cell, _ in found], [weight.value for _, weight in found if weight is not None]
    if not weights:
        return g.op("Gather", x, cells[0], axis=axis)
    taken = g.op("Gather", x, stack(g, cells, axis=0), axis=axis)
    lined_up = unsqueeze(g, stack(g, weights, axis=0), [2] if axis == 2 else [])
    return g.op("ReduceSum", g.op("Mul", taken, lined_up), [axis], keepdims=0)


def resize_by_area(g: Builder, x: Value, sizes: Sequence[Size], *, coordinates: Coordinates) -> Value:
    """Channels last. Each output is the mean of the stretch that it covers, in which the last cell has no end."""
    x = g.cast(ranked(g, x, 4), np.float32)
    for axis, new in enumerate(sizes, 1):
        old = g.size(x, axis)
        scale = where(real_size(g, old) > 1, _scale(g, old, new, coordinates), 1)
        index, cell = real_range(g, new), real_range(g, old).op("Unsqueeze", [1])
        cell_end = where(cell + 1 < real_size(g, old), cell + 1, np.inf)
        overlap = smaller((index + 1) * scale, cell_end) - larger(index * scale, cell)
        x = mix_cells(g, x, axis, (larger(overlap, 0) / scale).value)
    return x


def mix_cells(g: Builder, x: Value, axis: int, matrix: Value) -> Value:
    """`matrix` has a row for each old cell along `axis`, and a column for each new one."""
    return move_axis(g, g.op("MatMul", move_axis(g, x, axis, -1), g.cast(matrix, g.dtype(x))), -1, axis)


def real_size(g: Builder, size: Size) -> Term:
    return Term(g, g.ints([size])).cast(np.float32)


def real_range(g: Builder, size: Size) -> Term:
    return Term(g, count_to(g, size)).cast(np.float32)


def taps(g: Builder, old: Size, new: Size, method: Method, coordinates: Coordinates) -> Taps:
    """What the new cells of one axis are made of."""

    def clamped(cell: Term) -> Term:
        inside: Term = larger(smaller(cell, real_size(g, old) - 1), 0)
        return inside.cast(np.int64)

    place, centre = _places(g, old, new, coordinates), 0.5 if coordinates == "half_pixel" else 0
    if method == "nearest":
        return [(clamped((place + 0.5 if coordinates == "align_corners" else place).op("Floor")), None)]
    cell = (place - centre).op("Floor")
    delta = place - centre - cell
    if method == "linear":
        return [(clamped(cell), 1 - delta), (clamped(cell + 1), delta)]
    delta, a = (delta * _CUBIC_TABLE).op("Round") / _CUBIC_TABLE, -0.5 if centre else -0.75
    weights = []
    for offset in (-1, 0, 1, 2):
        weight = _cubic_weight(abs(delta - offset), a, near=offset in (0, 1))
        if centre:
            weight = where((cell + offset >= 0) & (cell + offset < real_size(g, old)), weight, 0)
        weights.append(weight)
    whole = sum(weights)
    return [(clamped(cell + offset), weight / whole) for offset, weight in enumerate(weights, -1)]


def _cubic_weight(d: Term, a: float, near: bool) -> Term:
    """Keys' kernel with the parameter `a`, at the distance `d`. Near means within one cell."""
    return (d * (a + 2) - (a + 3)) * d * d + 1 if near else ((d * a - 5 * a) * d + 8 * a) * d - 4 * a


def _scale(g: Builder, old: Size, new: Size, coordinates: Coordinates) -> Term:
    source, target = real_size(g, old), real_size(g, new)
    return where(target > 1, (source - 1) / (target - 1), source) if coordinates == "align_corners" else source / target


def _places(g: Builder, old: Size, new: Size, coordinates: Coordinates) -> Term:
    """Where each new cell lies in the source."""
    return (real_range(g, new) + (0.5 if coordinates == "half_pixel" else 0)) * _scale(g, old, new, coordinates)


def _onnx_agrees(g: Builder, old: Size, new: Size, method: Method, coordinates: Coordinates) -> bool:
    linear, corners = method == "linear", coordinates == "align_corners"
    if not isinstance(old, int) or not isinstance(new, int):
        return linear
    if method == "cubic":
        return new >= old and (old - corners) * (_CUBIC_TABLE // 2) % max(new - corners, 1) == 0
    found = _places(g, old, new, coordinates) if linear else taps(g, old, new, method, coordinates)[0][0]
    if (theirs := g.known(found.value)) is None:
        return False
    index, ratio = np.arange(new, dtype=np.float32), np.float32(new) / np.float32(old)
    ours = {
        "asymmetric": index / ratio,
        "half_pixel": (index + 0.5) / ratio,
        "align_corners": index * (old - 1) / max(new - 1, 1),
    }[coordinates]
    if linear:
        return bool(np.abs(theirs - ours).max() <= _DRIFT)
    return np.array_equal(theirs, np.minimum(np.floor(ours + (0.5 if corners else 0)), old - 1))


def _attributes(method: Method, coordinates: Coordinates) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {"coordinate_transformation_mode": coordinates, "mode": method}
    if method == "nearest":
        attributes["nearest_mode"] = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    if method == "cubic" and coordinates == "half_pixel":
        attributes |= {"cubic_coeff_a": -0.5, "exclude_outside": 1}
    return attributes
