"""Reading a tensor at coordinates that are computed, as a spatial transformer does."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from regraft.formats.keras.ops.functions.arguments import chosen, floating, layout_of, operand
from regraft.formats.keras.ops.functions.tables import keras_op
from regraft.formats.keras.ops.resizing import on_images
from regraft.formats.keras.reading.network import Json
from regraft.formats.keras.reading.values import FLOAT
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.ops.elementwise import elementwise
from regraft.ops.matrices import grid
from regraft.ops.operands import within
from regraft.ops.shapes import count_to, reshape, unsqueeze
from regraft.ops.sizes import product

Taps = list[tuple[Term, Term | float]]  # the cells along one axis, each with its weight


def _nearest(cell: Term, size: Term) -> Term:
    inside: Term = larger(smaller(cell, size - 1), 0)
    return inside


def _mirrored(cell: Term, size: Term) -> Term:
    return abs((cell + size - 1) % larger(2 * size - 2, 1) - size + 1)


# The cell that stands in for one that is out of range.
_FILL_MODES: dict[str, Callable[[Term, Term], Term]] = {
    "constant": _nearest,
    "mirror": _mirrored,
    "nearest": _nearest,
    "reflect": lambda cell, size: (_mirrored(2 * cell + 1, 2 * size + 1) - 1) // 2,
    "wrap": lambda cell, size: cell % size,
}


def _linear(place: Term) -> Taps:
    cell = place.op("Floor")
    return [(cell, 1 - (place - cell)), (cell + 1, place - cell)]


def _sample(g: Builder, x: Value, taps: Sequence[Taps], fill_mode: str, fill: float) -> Term:
    """There are taps for each of the first axes of `x`. They broadcast, and the other axes are kept."""
    sizes, kept = g.sizes(x), range(len(taps) - g.rank(x), 0)
    rows, parts = reshape(g, x, [product(g, sizes[: len(taps)]), *sizes[len(taps) :]]), []
    for corner in itertools.product(*taps):
        row, inside, weight = operand(g, 0, np.int64), operand(g, True), operand(g, 1, g.dtype(x))
        for (place, share), size in zip(corner, sizes, strict=False):
            cell, count = place.cast(np.int64), operand(g, size, np.int64)
            row, weight = row * count + _FILL_MODES[fill_mode](cell, count), weight * share
            inside = inside & (cell >= 0) & (cell < count)
        values = Term(g, g.op("Gather", rows, row.value))
        values = where(Term(g, unsqueeze(g, inside.value, kept)), values, fill) if fill_mode == "constant" else values
        parts.append(values * unsqueeze(g, weight.value, kept))
    return functools.reduce(operator.add, parts)


@keras_op("MapCoordinates")
def map_coordinates(
    g: Builder, x: Value, coordinates: Json, order: int, fill_mode: str = "constant", fill_value: float = 0
) -> Term:
    chosen("the dtype", g.dtype(x), FLOAT, np.dtype(np.float64))
    given = operand(g, coordinates, g.dtype(x))
    places = [given.op("Gather", axis) for axis in range(within("the rank", g.rank(x), 1, 6))]
    taps: list[Taps] = [_linear(at) if chosen("order", order, 0, 1) else [(at.op("Round"), 1)] for at in places]
    return _sample(g, x, taps, chosen("fill_mode", fill_mode, *_FILL_MODES), fill_value)


@keras_op("AffineTransform")
def projective_transform(
    g: Builder,
    images: Value,
    transform: Json,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: Json = None,
) -> Value:
    """The eight numbers for each image are the first of a matrix, which maps a new (x, y, 1) to the old one."""
    is_linear = chosen("interpolation", interpolation, "bilinear", "nearest") == "bilinear"
    numbers = operand(g, transform, FLOAT).op("Reshape", [-1, 8, 1, 1])
    matrix = [*(numbers.op("Gather", at, axis=1) for at in range(8)), operand(g, 1, FLOAT)]

    def change(x: Value) -> Value:
        row, column = (cells.cast(FLOAT) for cells in grid(g, g.size(x, 1), g.size(x, 2)))
        across, down, scale = (matrix[at] * column + matrix[at + 1] * row + matrix[at + 2] for at in (0, 3, 6))
        taps: list[Taps] = [[(Term(g, count_to(g, g.size(x, 0))).op("Unsqueeze", [1, 2]), 1)]]
        for place in (down / scale, across / scale):
            taps.append(_linear(place) if is_linear else [(Term(g, elementwise(g, "round_half_away", place.value)), 1)])
        y = _sample(
            g, floating(g, x).cast(FLOAT).value, taps, chosen("fill_mode", fill_mode, "constant", "nearest"), fill_value
        )
        return g.declare(y.cast(g.dtype(x)).value, g.shape(x))

    return on_images(g, images, layout_of(data_format), change)
