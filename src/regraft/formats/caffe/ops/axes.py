"""Caffe's own rules for axes and shapes."""

from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.text import shape_text
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.operands import axis_of
from regraft.ops.shapes import unsqueeze
from regraft.ops.sizes import Size


def reshape(g: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """A size of 0 copies the one at its place."""
    return g.op("Reshape", x, g.ints(shape))


def aligned(g: Builder, y: Value, x: Value, axis: int) -> Value:
    """`y`, to be broadcast over `x` with its first axis at `axis`. NumPy and ONNX would align their last axes."""
    rank = g.rank(y)
    if rank == 0:
        return y
    axis = axis_of(g, x, axis)
    require_equal(g.shape(y), g.shape(x)[axis : axis + rank])
    return unsqueeze(g, y, range(rank, g.rank(x) - axis))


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
