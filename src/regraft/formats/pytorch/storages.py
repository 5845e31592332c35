"""A PyTorch tensor is a view of a storage: a flat run of values that lies outside the pickle."""

from dataclasses import dataclass
from typing import Any

from regraft.core.dtypes import DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.core.views import Place, View
from regraft.wire.stored_tensors import Region, checked_shape, strided
from regraft.wire.unpickling import Global

TYPED = {
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
# Newer types have no storage class. Their tensors give the type, under the name that NumPy or ml_dtypes has for it.
UNTYPED = (
    "uint16",
    "uint32",
    "uint64",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)
_OTHERS = {
    "UntypedStorage": "uint8",
    "QInt8Storage": "int8",
    "QInt32Storage": "int32",
    "QUInt8Storage": "uint8",
    "QUInt4x2Storage": "uint8",
    "QUInt2x4Storage": "uint8",
}


@dataclass(eq=False)
class Storage:
    """`region` is set once the values have been found. `start` is in bytes, for a storage that is part of another."""

    dtype: DType
    region: Region | None = None
    start: int = 0
    swapped: bool = False

    def view(self, offset: Any, sizes: object, strides: object, dtype: DType | None = None) -> Tensor:
        dtype = self.dtype if dtype is None else dtype
        shape = checked_shape(sizes)
        if not isinstance(strides, tuple | list) or len(strides) != len(shape):
            raise damaged()
        if self.region is None or not all(type(step) is int and 0 <= step < 1 << 56 for step in (offset, *strides)):
            raise damaged()
        start = self.start + offset * dtype.itemsize
        tensor = strided(self.region, start, shape, strides, dtype, self.swapped)
        return View.at(Place((self.region, dtype), start // dtype.itemsize, tuple(strides)), tensor)

    def whole(self) -> Tensor:
        if self.region is None:
            raise damaged()
        return self.view(0, (max(0, self.region.size - self.start) // self.dtype.itemsize,), (1,))


def storage_dtype(kind: object) -> DType:
    if not isinstance(kind, Global):
        raise damaged()
    name = TYPED.get(kind.name) or _OTHERS.get(kind.name)
    if name is None:
        raise RegraftError(f"the storage type {kind.module}.{kind.name} is unknown")
    return dtype_named(name)


def damaged() -> RegraftError:
    return RegraftError("the record of a tensor is damaged", AGAIN)
