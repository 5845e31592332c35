"""NumPy's arrays and scalars among the stand-ins of `unpickling`, from Python 2 to NumPy 2."""

import math
import re
from typing import Any

import numpy as np

from regraft.core.dtypes import STRING, DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.wire.stored_tensors import InFile, InMemory, Region, checked_shape, numpy_layout, read_all, strings
from regraft.wire.unpickling import Call, Global

_BUILDERS = ("_reconstruct", "scalar", "_frombuffer")


def is_array(value: object) -> bool:
    """Whether it is an array or a scalar, without decoding it."""
    if not isinstance(value, Call):
        return isinstance(value, Tensor)
    package = value.module.partition(".")[0]
    return (package == "numpy" and value.name in _BUILDERS) or (package, value.name) == ("jax", "_reconstruct_array")


def as_array(value: object) -> Any:
    """A tensor for an array or a scalar, the content of an array of objects, and any other value as it is."""
    if not isinstance(value, Call) or not is_array(value):
        return value
    match value.name, value.args, value.state:
        case "_reconstruct_array", (Global(name="_reconstruct") as function, tuple(args), state, *_), _:
            return as_array(Call(function, args, state=state))
        case "_reconstruct", _, (*_, shape, dtype, fortran, data):
            return _array(checked_shape(shape), _dtype(dtype), bool(fortran), data)
        case "scalar", (dtype, data), _:
            return _array((), _dtype(dtype), False, [data] if _dtype(dtype) == STRING else data)
        case "_frombuffer", (data, dtype, shape, "K", (*axes,)), _:
            if sorted(checked_shape(axes)) == list(range(len(checked_shape(shape)))):
                return _array(tuple(shape), _dtype(dtype), False, data).transpose(axes)
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order, *_), _:
            return _array(checked_shape(shape), _dtype(dtype), order == "F", data)
    raise _damaged()


def array_record(shape: tuple[int, ...], dtype: DType, data: object, given: object = None) -> Call:
    """The stand-in that writes an array. It is a scalar if `given`, the stand-in that it replaces, was one."""
    reduced: Any = dtype.__reduce__()
    _, (code, *flags), state = reduced
    kind = Call(Global("numpy", "dtype"), (Global("ml_dtypes", dtype.name) if is_foreign(dtype) else code, *flags))
    kind.state = state
    if isinstance(given, Call) and given.name == "scalar" and not shape and dtype != STRING:
        return Call(given.function, (kind, data))
    # NumPy 2 still loads this name, and NumPy 1 knows no other.
    usual = Global("numpy.core.multiarray", "_reconstruct")
    rebuild = given.function if isinstance(given, Call) and given.name == usual.name else usual
    return Call(rebuild, (Global("numpy", "ndarray"), (0,), b"b"), state=(1, shape, kind, False, data))


def is_foreign(dtype: DType) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def region_of(data: object) -> Region:
    match data:
        case InFile():
            return data
        case bytes():
            return InMemory(data)
        case str() if data.isascii():
            return InMemory(data.encode())
    raise _damaged()


def _array(shape: tuple[int, ...], dtype: DType, fortran: bool, data: object) -> Any:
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


def _dtype(value: object) -> DType:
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
