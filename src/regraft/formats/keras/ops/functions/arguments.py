"""From a function's arguments to tensors, axes and sizes.

TensorFlow gives a constant the dtype of the tensor beside it. Keras 3 promotes all operands to one dtype, as JAX does.
"""

import functools
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from regraft.core.dtypes import DType, is_float
from regraft.core.errors import RegraftError
from regraft.formats.keras.reading.network import Json, leaves
from regraft.formats.keras.reading.values import FLOAT, INT, dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, plain
from regraft.ops import shapes, spectra
from regraft.ops.joining import stack
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout
from regraft.ops.operands import axis_of, integers, vector
from regraft.ops.sizes import Size, number

T = TypeVar("T")


def tensor(g: Builder, x: Json, dtype: DTypeLike | None = None) -> Value:
    """A list that holds tensors is stacked. Python's numbers have 32 bits, unless `dtype` says otherwise."""
    x = plain(x)
    if isinstance(x, Value):
        return x if dtype is None else spectra.cast(g, x, np.dtype(dtype))
    if inside := leaves(x, Value):
        return stack(g, [tensor(g, item, g.dtype(inside[0]) if dtype is None else dtype) for item in x], axis=0)
    array = np.asarray(x)
    if array.dtype.kind in "OSU":
        raise RegraftError(f"it is given {x!r:.60} where numbers are needed")
    if dtype is None and not isinstance(x, np.ndarray):
        dtype = {"f": FLOAT, "i": INT}.get(array.dtype.kind)
    return g.constant(array if dtype is None else array.astype(dtype))


def operand(g: Builder, x: Json, dtype: DTypeLike | None = None) -> Term:
    return Term(g, tensor(g, x, dtype))


def alike(g: Builder, *xs: Json) -> list[Value]:
    """In the dtype of the first tensor among them."""
    first = next(iter(leaves(xs, Value)), None) or tensor(g, xs[0])
    return [x if isinstance(x, Value) else tensor(g, x, g.dtype(first)) for x in xs]


def _joined(a: DType, b: DType) -> DType:
    """Any float ranks above any integer."""
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    return FLOAT if is_float(a) and a != b and a.itemsize == b.itemsize else np.promote_types(a, b)


def promoted(g: Builder, *xs: Json, real: bool = False) -> list[Term]:
    """Python's scalars decide only the kind. With `real`, integers become floats."""
    typed = [x if isinstance(x, int | float) else tensor(g, x) for x in xs]
    dtypes = [g.dtype(x) for x in typed if isinstance(x, Value)]
    dtype: DType = functools.reduce(_joined, dtypes, np.dtype(bool))
    if dtype.kind != "c" and not is_float(dtype) and (real or any(isinstance(x, float) for x in xs)):
        dtype = FLOAT
    elif dtype.kind == "b" and any(type(x) is int for x in xs):
        dtype = INT
    return [operand(g, x, dtype) for x in typed]


def floating(g: Builder, x: Json) -> Term:
    return promoted(g, x, real=True)[0]


def typed(g: Builder, x: Json, dtype: Json) -> Value:
    """In the dtype that a config names, if it names one."""
    return tensor(g, x, dtype_of(dtype) if dtype else None)


def flat(g: Builder, x: Json) -> Value:
    return g.op("Reshape", tensor(g, x), [-1])


def listed(g: Builder, given: Json, what: str = "its list of integers") -> list[int]:
    """One integer or several, which must be known before the run."""
    return integers(g, tensor(g, given, np.int64), what)


def axes_of(g: Builder, x: Value, axis: Json) -> list[int]:
    """Counted from the front. None means all."""
    return list(range(g.rank(x))) if axis is None else [axis_of(g, x, one) for one in listed(g, axis, "the axis")]


def along(g: Builder, x: Json, axis: Json) -> tuple[Value, int]:
    return shapes.along(g, tensor(g, x), axis)


def size_of(g: Builder, given: Json) -> Size:
    return number(g, tensor(g, given, np.int64))


def shape_of(g: Builder, given: Json) -> Value:
    if isinstance(given, list | tuple) and given:
        return g.ints([size_of(g, size) for size in given])
    return vector(g, tensor(g, given, np.int64))


def each(given: Json, count: int) -> list[int]:
    """One integer for each of `count` axes, or one for all."""
    numbers = np.ravel(1 if given is None else given).tolist()
    if len(numbers) not in (1, count) or not all(isinstance(n, int) and 0 <= n < 1 << 31 for n in numbers):
        raise RegraftError(f"it is given {given} where {count} sizes are needed")
    return list(numbers * (count // len(numbers)))


def chosen(name: str, value: T, *handled: object) -> T:
    if value not in handled:
        raise RegraftError(f"{name}={value} is not supported", f"supported: {', '.join(map(str, handled))}")
    return value


def layout_of(data_format: str | None) -> Layout:
    first, last = ("channels_first", "NCW", "NCHW", "NCDHW"), ("channels_last", "NWC", "NHWC", "NDHWC", None)
    return CHANNELS_FIRST if chosen("data_format", data_format, *first, *last) in first else CHANNELS_LAST
