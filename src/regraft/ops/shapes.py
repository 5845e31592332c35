"""Changing a tensor's shape, and filling a shape with values."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import STRING, DType, is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, where
from regraft.graph.known_values import repeats_sizes
from regraft.ops.checks import is_fed, require
from regraft.ops.operands import Integers, axis_of, scalar, vector
from regraft.ops.sizes import Size, entries, number, product


def reshape(g: Builder, x: Value, shape: Sequence[Size]) -> Value:
    return g.op("Reshape", x, g.ints(shape), allowzero=1)


def reshape_to(g: Builder, x: Value, shape: Value) -> Value:
    """The builder may work out one size from the others. If that size was fed, it must still be the right one."""
    sizes = Term(g, vector(g, shape))
    y = g.op("Reshape", x, sizes.value, allowzero=1)
    if is_fed(shape) and ((maker := y.producer()) is None or sizes.value not in maker.inputs):
        return require(g, y, "the shape does not fit the input", (sizes == -1) | (sizes == g.op("Shape", y)))
    return y


def flatten(g: Builder, x: Value, axis: int = 1) -> Value:
    """A matrix with one row for each position along the axes before `axis`."""
    return x if axis == 1 and g.rank(x) == 2 else g.op("Flatten", x, axis=axis)


def along(g: Builder, x: Value, axis: int | Value | None) -> tuple[Value, int]:
    """The tensor and the axis to work on. As in NumPy, None means the one axis of the flattened tensor."""
    return (g.op("Reshape", x, [-1]), 0) if axis is None else (x, axis_of(g, x, axis))


def unsqueeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    return g.op("Unsqueeze", x, list(axes)) if axes else x


def squeeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    """No axes means all of size 1."""
    if not axes and (x.shape is None or None in g.shape(x)):
        y = g.op("Squeeze", x)
        y.shape = None  # a dynamic size may turn out to be 1
        return y
    axes = list(axes) or [axis for axis, size in enumerate(g.shape(x)) if size == 1]
    return g.op("Squeeze", x, axes) if axes else x


def move_axis(g: Builder, x: Value, source: int, target: int) -> Value:
    order = list(range(g.rank(x)))
    order.insert(target % len(order), order.pop(source))
    return g.transpose(x, order)


def swap_axes(g: Builder, x: Value, first: int, second: int) -> Value:
    a, b = axis_of(g, x, first), axis_of(g, x, second)
    return g.transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(g.rank(x))])


def permute(g: Builder, x: Value, order: Sequence[int]) -> Value:
    """Axes may count from the end. Moving the channels last gives a view, which later ops see through."""
    order = [axis + len(order) if axis < 0 else axis for axis in order]
    if len(order) > 3 and order == [0, *range(2, len(order)), 1] and x.shape is not None:
        return g.channels_last(x)
    return g.transpose(x, order) if order else x


def rank(g: Builder, x: Value) -> Value:
    return g.cast(g.op("Size", g.op("Shape", x)), np.int32)


def broadcast_to(g: Builder, x: Value, shape: Value) -> Value:
    y, wanted = g.op("Expand", x, vector(g, shape)), g.known(shape)
    if wanted is not None and y.shape is not None:  # ONNX also broadcasts the shape to the input
        g.declare(y, tuple(None if size is None else int(n) for size, n in zip(g.shape(y), wanted, strict=True)))
    return y


def tile(g: Builder, x: Value, multiples: Integers) -> Value:
    return x if x.shape == () else g.op("Tile", x, vector(g, multiples))


def numpy_tile(g: Builder, x: Value, counts: Sequence[Size]) -> Value:
    """The counts and the shape are aligned at their ends, and the shorter gets ones before it."""
    x = unsqueeze(g, x, range(len(counts) - g.rank(x)))
    return tile(g, x, [*[1] * (g.rank(x) - len(counts)), *counts])


def repeat(g: Builder, x: Value, count: Size, axis: int) -> Value:
    """Each cell along `axis`, which counts from the front, `count` times in a row."""
    if count == 1:
        return x
    sizes = g.sizes(x)
    y = tile(g, unsqueeze(g, x, [axis + 1]), [count if other == axis + 1 else 1 for other in range(len(sizes) + 1)])
    return reshape(g, y, [*sizes[:axis], product(g, [sizes[axis], count]), *sizes[axis + 1 :]])


def aligned_shapes(g: Builder, a: Value, b: Value) -> list[Value]:
    """Two shapes, the shorter with ones before it."""
    shapes = entries(g, a), entries(g, b)
    return [g.ints([1] * (max(map(len, shapes)) - len(shape)) + shape) for shape in shapes]


def broadcast_shape(g: Builder, a: Value, b: Value) -> Value:
    return g.cast(compute(g, lambda a, b: where(a == 1, b, a), *aligned_shapes(g, a, b)), g.dtype(a))


def full(g: Builder, shape: Integers, value: complex, dtype: DType) -> Value:
    return g.op("ConstantOfShape", vector(g, shape), value=np.full(1, value, dtype))


def full_like(g: Builder, x: Value, value: complex) -> Value:
    return full(g, g.op("Shape", x), value, g.dtype(x))


def fill(g: Builder, shape: Value, value: Value) -> Value:
    if value.const_value is None or g.dtype(value) == STRING:
        return g.op("Expand", scalar(g, value), vector(g, shape))
    return full(g, shape, g.require(value, "the value").item(), g.dtype(value))


def count_to(g: Builder, stop: Size, start: Size = 0) -> Value:
    return g.op("Range", *(g.constant(n) if isinstance(n, int) else n for n in (start, stop, 1)))


def arange(g: Builder, *bounds: Value) -> Value:
    """From a start, a limit and a step."""
    start, limit, delta = (Term(g, scalar(g, bound)) for bound in bounds)
    if not (repeats_sizes(limit.value) and g.known(start.value) == 0 and g.known(delta.value) == 1):
        forwards = ((delta > 0) & (start <= limit)) | ((delta < 0) & (start >= limit))
        delta = Term(g, require(g, delta.value, "the steps do not lead from the start to the limit", forwards))
    if not is_float(g.dtype(start.value)):
        return start.op("Range", limit, delta).value
    # ONNX adds up the steps, and their rounding errors.
    count = number(g, ((limit - start) / delta).op("Ceil").value)
    return (start + Term(g, count_to(g, count)).like(start) * delta).value


def linspace(g: Builder, start: Value, stop: Value, count: Value) -> Value:
    index, first = Term(g, count_to(g, number(g, count))), Term(g, start)
    last = Term(g, count).like(index).op("Sub", 1).op("Max", 1)
    return where(index == last, stop, first + index.like(first) * ((Term(g, stop) - first) / last.like(first))).value
