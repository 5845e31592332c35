"""Arithmetic on sizes, each of which may be known or dynamic."""

import math
from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.operands import MOST_RESULTS, Integers, scalar, vector, within

Size = int | Value  # a number if it is known, or else an int64 scalar


def number(g: Builder, x: int | Value) -> Size:
    if isinstance(x, int):
        return x
    known = g.known(x)
    return scalar(g, g.cast(x, np.int64)) if known is None else int(known.item())


def entries(g: Builder, x: Integers, count: int | None = None) -> list[Size]:
    """Each integer of a short tensor. `count` is how many there must be, where the op implies it."""
    flat = vector(g, x)
    (length,) = g.shape(g.declare(flat, (count,)))
    within("the length of a list of sizes", length or 0, 0, MOST_RESULTS)
    if (known := g.known(flat)) is not None:
        return [int(n) for n in known]
    if length is None:
        raise RegraftError("the length of a list of sizes is unknown", "fix the inputs with --shape or --pin")
    return [number(g, g.op("Gather", flat, index)) for index in range(length)]


def fixed(shape: Sequence[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


def known_size(size: Size | None, what: str) -> int:
    if not isinstance(size, int):
        raise RegraftError(f"{what} must be known before the run", "fix the inputs with --shape")
    return size


def product(g: Builder, factors: Sequence[Size]) -> Size:
    result: Size = math.prod(factor for factor in factors if isinstance(factor, int))
    for factor in factors:
        if isinstance(factor, Value):
            result = factor if result == 1 else g.op("Mul", factor, result)
    return result


def strides_of(g: Builder, shape: Sequence[Size]) -> Value:
    """How many cells one step along each axis passes."""
    return g.ints([product(g, shape[axis + 1 :]) for axis in range(len(shape))])
