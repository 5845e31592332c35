"""Read a `.params` file: a list of arrays, and then their names. All numbers are little-endian.

An array starts with a magic number, or before MXNet 0.11 with its rank, and then its sizes have 32 bits. The device
that it was saved from changes nothing. A sparse array comes back dense.
"""

import math
import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from regraft.core.dtypes import Array, DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.wire.stored_tensors import MAX_AXES, checked_shape, unreadable

MAGIC = struct.pack("<Q", 0x112)
MAX_DENSE_BYTES = 2 << 30  # of a sparse array

_WIDE_SIZES, _WITH_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16".split()


def dtype_numbered(code: object) -> DType:
    if not isinstance(code, int) or not 0 <= code < len(_DTYPES):
        raise RegraftError(f"the type {code} is unknown", AGAIN)
    return dtype_named(_DTYPES[code])


def read_params(path: Path) -> dict[str, Tensor]:
    """The arrays of a list that was saved without names are numbered from 0."""
    with path.open("rb") as file:
        cursor = _Cursor(path, file)
        _, _, count = cursor.numbers("Q", 3)
        tensors = [cursor.array() for _ in range(count)]
        names = [cursor.take(cursor.number("Q")).decode(errors="backslashreplace") for _ in range(cursor.number("Q"))]
        if extra := cursor.size - file.tell():
            raise RegraftError(f"{extra:,} bytes follow its last name: it is damaged, or two files were joined", AGAIN)
    if names and not len(tensors) == len(names) == len(set(names)):
        raise RegraftError(f"its {len(tensors):,} arrays do not each have a name of their own", AGAIN)
    return without_prefixes(dict(zip(names or map(str, range(count)), tensors, strict=True)))


def without_prefixes(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`arg:` and `aux:` stay only where they tell two tensors apart."""
    short = {name: name[4:] if name.startswith(("arg:", "aux:")) else name for name in tensors}
    uses = Counter(short.values())
    return {short[name] if uses[short[name]] == 1 else name: tensor for name, tensor in tensors.items()}


class _Cursor:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file, self.size = path, file, path.stat().st_size

    def _check_left(self, size: int) -> None:
        if (end := self.file.tell() + size) > self.size:
            raise RegraftError(f"the file is truncated: it has {self.size:,} bytes, and needs at least {end:,}", AGAIN)

    def take(self, size: int) -> bytes:
        self._check_left(size)
        return self.file.read(size)

    def numbers(self, code: str, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(code)))

    def number(self, code: str = "i") -> int:
        return self.numbers(code, 1)[0]

    def shape(self, rank: int | None = None, code: str = "q") -> tuple[int, ...]:
        rank = self.number("I") if rank is None else rank
        return checked_shape(self.numbers(code, rank) if rank <= MAX_AXES else None)

    def values(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        tensor = Tensor.in_file(self.path, self.file.tell(), shape, dtype.newbyteorder("<"))
        self._check_left(tensor.nbytes)
        self.file.seek(tensor.nbytes, 1)
        return tensor

    def array(self) -> Tensor:
        magic = self.number("I")
        index_count = self.number() if magic in (_WITH_STORAGE, _NUMPY_SHAPES) else 0  # 1 is row-sparse, and 2 is CSR
        if index_count > 2:
            raise RegraftError(f"the storage type {index_count} is unknown", AGAIN)
        stored_shape = self.shape() if index_count > 0 else None
        shape = self.shape() if _WIDE_SIZES <= magic <= _NUMPY_SHAPES else self.shape(magic, "I")
        if not shape and magic != _NUMPY_SHAPES:  # an array that was never given a value
            return Tensor.of(np.zeros(0, np.float32))
        dtype = dtype_numbered(self.numbers("i", 3)[2])
        if stored_shape is None:
            return self.values(shape, dtype)
        types = [(dtype_numbered(self.number()), self.shape()) for _ in range(index_count)]
        values = self.values(stored_shape, dtype)
        return _dense(shape, values, [self.values(index_shape, index_dtype) for index_dtype, index_shape in types])


def _dense(shape: tuple[int, ...], values: Tensor, indices: list[Tensor]) -> Tensor:
    """`indices` are the rows that are stored, or else where each row starts and then the columns."""
    if math.prod(shape) * values.dtype.itemsize > MAX_DENSE_BYTES:
        return unreadable(shape, values.dtype, "this sparse array is too large to be made dense")

    def load() -> Array:
        dense, places = np.zeros(shape, values.dtype), [index.numpy() for index in indices]
        try:
            if len(places) == 2:
                places[0] = np.searchsorted(places[0], np.arange(values.size), "right") - 1
            if values.size:
                dense[tuple(places)] = values.numpy()
        except (IndexError, ValueError):
            raise RegraftError("the indices of a sparse array are damaged", AGAIN) from None
        return dense

    return Tensor(shape, values.dtype, load)
