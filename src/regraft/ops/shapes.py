"""Changing a tensor's shape, and filling a shape with values."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.operands import vector
from regraft.ops.sizes import Size


def reshape(g: Builder, x: Value, shape: Sequence[Size]) -> Value:
    return g.op("Reshape", x, g.ints(shape), allowzero=1)


def unsqueeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    return g.op("Unsqueeze", x, list(axes)) if axes else x


def move_axis(g: Builder, x: Value, source: int, target: int) -> Value:
    order = list(range(g.rank(x)))
    order.insert(target % len(order), order.pop(source))
    return g.transpose(x, order)


def count_to(g: Builder, stop: Size, start: Size = 0) -> Value:
    return g.op("Range", *(g.constant(n) if isinstance(n, int) else n for n in (start, stop, 1)))


def full(g: Builder, shape: Value | Sequence[Size], value: complex, dtype: DType) -> Value:
    wanted = vector(g, shape) if isinstance(shape, Value) else g.ints(shape)
    return g.op("ConstantOfShape", wanted, value=np.full(1, value, dtype))


def full_like(g: Builder, x: Value, value: complex) -> Value:
    return full(g, g.op("Shape", x), value, g.dtype(x))
