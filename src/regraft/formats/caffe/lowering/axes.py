"""Caffe's ways with axes and sizes, for sizes that may be open."""

import math
from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.text import shape_text
from regraft.graph.builder import Builder
from regraft.graph.common import Value

Size = int | Value


def canonical(g: Builder, x: Value, axis: int) -> int:
    rank = g.rank(x)
    if not -rank <= axis < rank:
        raise RegraftError(f"a bottom of shape {shape_text(g.shape(x))} has no axis {axis}")
    return axis % rank


def count(g: Builder, parts: Sequence[Size]) -> Size:
    total: Size = math.prod(part for part in parts if isinstance(part, int))
    for part in parts:
        if isinstance(part, Value):
            total = part if isinstance(total, int) and total == 1 else g.op("Mul", part, total)
    return total


def reshape(g: Builder, x: Value, shape: Sequence[Size]) -> Value:
    return g.op("Reshape", x, g.ints(shape))


def flatten(g: Builder, x: Value, axis: int = 1) -> Value:
    """A matrix with one row for each position along the axes before `axis`."""
    return x if axis == 1 and g.rank(x) == 2 else g.op("Flatten", x, axis=axis)


def aligned(g: Builder, y: Value, x: Value, axis: int) -> Value:
    """`y`, to be broadcast over `x` with its first axis at `axis`. NumPy and ONNX would align their last axes."""
    rank = g.rank(y)
    if rank == 0:
        return y
    axis = canonical(g, x, axis)
    require_equal(g.shape(y), g.shape(x)[axis : axis + rank])
    trailing = list(range(rank, g.rank(x) - axis))
    return g.op("Unsqueeze", y, trailing) if trailing else y


def require_equal(a: Shape, b: Shape) -> None:
    """Caffe never broadcasts a size of 1."""
    if len(a) != len(b) or any(m != n for m, n in zip(a, b, strict=True) if m is not None and n is not None):
        raise RegraftError(f"the shapes {shape_text(a)} and {shape_text(b)} must be equal")


def require_images(g: Builder, x: Value) -> None:
    if g.rank(x) != 4:
        raise RegraftError(f"it needs a bottom with 4 axes, not {shape_text(g.shape(x))}")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RegraftError(otherwise)
