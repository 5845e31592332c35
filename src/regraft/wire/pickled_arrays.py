"""NumPy's arrays and scalars among the stand-ins of `unpickling`, from Python 2 to NumPy 2."""

import math
import re
from typing import Any

import numpy as np

from regraft.core.dtypes import STRING, DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.wire.stored import InFile, InMemory, Region, checked_shape, numpy_layout, read_all, strings
from regraft.wire.unpickling import Call, Global


def as_array(value: Any) -> Any:
    """A tensor for an array or a scalar, the content of an array of objects, and any other value as it is."""
    if not isinstance(value, Call) or value.module.partition(".")[0] != "numpy":
        return value
    match value.name, value.args, value.state:
        case "_reconstruct", _, (*_, shape, dtype, fortran, data):
            return _array(checked_shape(shape), _dtype(dtype), bool(fortran), data)
        case "scalar", (dtype, data), _:
            return _array((), _dtype(dtype), False, [data] if _dtype(dtype) == STRING else data)
        case "_frombuffer", (data, dtype, shape, "K", (*axes,)), _:
            if sorted(checked_shape(axes)) == list(range(len(checked_shape(shape)))):
                return _array(tuple(shape), _dtype(dtype), False, data).transpose(axes)
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order, *_), _:
            return _array(checked_shape(shape), _dtype(dtype), order == "F", data)
    if value.name in ("_reconstruct", "scalar", "_frombuffer"):
        raise _damaged()
    return value


def region_of(data: Any) -> Region:
    match data:
        case InFile():
            return data
        case bytes():
            return InMemory(data)
        case str() if data.isascii():
            return InMemory(data.encode())
    raise _damaged()


def _array(shape: tuple[int, ...], dtype: DType, fortran: bool, data: Any) -> Any:
    if dtype == STRING:
        return _objects(shape, data)
    if dtype.type is np.void and isinstance(data, list):
        return data
    region = region_of(data)
    if dtype.itemsize == 0 and dtype.kind in "SU" and not shape:
        return Tensor.of(strings([b""], ()))
    if region.size != math.prod(shape) * dtype.itemsize:
        raise _damaged()
    return numpy_layout(region, 0, shape, dtype, fortran)


def _objects(shape: tuple[int, ...], items: Any) -> Any:
    """The items are listed in C order, whatever the array's own."""
    if not isinstance(items, list) or len(items) != math.prod(shape):
        raise _damaged()
    if all(isinstance(item, bytes | str | InFile) for item in items):
        return Tensor(
            shape, STRING, lambda: strings((read_all(s) if isinstance(s, InFile) else s for s in items), shape)
        )
    for size in shape[:0:-1]:
        items = [items[at : at + size] for at in range(0, len(items), size)]
    return items if shape else items[0]


def _dtype(value: Any) -> DType:
    match value:
        case Call(Global(_, "dtype"), (Global("ml_dtypes", name), *_), state=(_, "<" | "|" | "=", *_)):
            return dtype_named(name)
        case Call(Global(_, "dtype"), (str(code), *_), state=(_, "<" | ">" | "|" | "=" as order, *_)):
            if re.fullmatch(r"O\d*", code):
                return STRING
            if re.fullmatch(r"b1|[iu][1248]|f(2|4|8|16)|c(8|16|32)|[Mm]8|[SUV]\d{1,8}", code):
                plain: DType = np.dtype(order + code)
                return plain
            raise RegraftError(f"its type {code} is unknown")
    raise _damaged()


def _damaged() -> RegraftError:
    return RegraftError("the pickled array is damaged", AGAIN)
