"""Lazy tensors over bytes that lie in a file, in a member of an archive or in memory."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol

import numpy as np

from regraft.core.dtypes import STRING, Array, DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import CHUNK_BYTES, Tensor, read_range
from regraft.core.text import bytes_text, shape_text

LONE_NAME = "tensor"  # For a file that is one array, with no name of its own.
MAX_AXES = 64
MAX_ELEMENTS = 1 << 56
MAX_REPEATED_BYTES = 512 << 20  # In one view, such as `expand` makes, which gives stored values many times.


class Region(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> Iterable[Array]:
        """uint8 arrays, each of `CHUNK_BYTES` but the last."""


@dataclass(frozen=True, slots=True)
class InFile:
    path: Path
    start: int
    size: int

    def read(self, offset: int, size: int) -> Iterator[Array]:
        return read_range(self.path, self.start + offset, size)


class FilePart(io.FileIO):
    """A range of a file, opened as if it were the whole."""

    def __init__(self, part: InFile) -> None:
        super().__init__(part.path)
        self._part = part
        self.seek(0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._part.size}[whence]
        if base + offset < 0:
            raise OSError("a position before the start")
        return super().seek(self._part.start + base + offset) - self._part.start

    def tell(self) -> int:
        return super().tell() - self._part.start

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._part.size - self.tell())
        return super().read(left if size is None or size < 0 else min(size, left))


@dataclass(frozen=True, slots=True)
class InMemory:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, size: int) -> Iterator[Array]:
        data = np.frombuffer(self.data, np.uint8, size, offset)
        return (data[at : at + CHUNK_BYTES] for at in range(0, size, CHUNK_BYTES))


@dataclass(frozen=True, slots=True, eq=False)
class Text(Tensor):
    """Strings that NumPy stored as text, and not as bytes."""


def chunks_of(region: Region, offset: int = 0) -> Iterator[memoryview]:
    return (chunk.data for chunk in region.read(offset, region.size - offset))


def read_all(region: Region, offset: int = 0) -> bytes:
    return b"".join(chunks_of(region, offset))


def checked_shape(sizes: object) -> tuple[int, ...]:
    """A shape from a file, where it may be anything."""
    if (
        not isinstance(sizes, list | tuple)
        or len(sizes) > MAX_AXES
        or not all(type(size) is int and 0 <= size <= MAX_ELEMENTS for size in sizes)
        or math.prod(filter(None, sizes)) > MAX_ELEMENTS
    ):
        raise RegraftError("its shape is damaged, or too large for any array")
    return tuple(sizes)


def packed(region: Region, offset: int, shape: tuple[int, ...], dtype: DType, swapped: bool = False) -> Tensor:
    """Values in C order from byte `offset`. `swapped` says that their byte order is not the machine's."""
    size = math.prod(shape) * dtype.itemsize
    _check_fits(region, offset + size)

    def stream() -> Iterator[Array]:
        for chunk in region.read(offset, size):
            yield chunk.view(dtype).byteswap() if swapped else chunk.view(dtype)

    return Tensor(shape, dtype, stream=stream)


def strided(
    region: Region, offset: int, shape: tuple[int, ...], strides: Sequence[int], dtype: DType, swapped: bool = False
) -> Tensor:
    """A view, with `strides` in elements. Unless it is in C order, reading it loads all that it spans."""
    if 0 in shape:
        return packed(region, 0, shape, dtype)
    if all(size == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)):
        return packed(region, offset, shape, dtype, swapped)
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    span = packed(region, offset, (length,), dtype, swapped)
    if math.prod(shape) * dtype.itemsize > span.nbytes + MAX_REPEATED_BYTES:
        reason = f"it repeats {bytes_text(span.nbytes)} to fill the huge shape {shape_text(shape)}"
        return unreadable(shape, dtype, reason)
    steps = [stride * dtype.itemsize for stride in strides]
    return Tensor(shape, dtype, lambda: np.ndarray(shape, dtype, span.numpy().view(np.uint8), strides=steps))


def numpy_layout(region: Region, offset: int, shape: tuple[int, ...], stored: DType, fortran: bool) -> Tensor:
    """An array as NumPy stores it. Text of a fixed width becomes strings, in UTF-8."""
    if fortran:
        return numpy_layout(region, offset, shape[::-1], stored, False).transpose(range(len(shape))[::-1])
    if stored.kind in "SU":
        _check_fits(region, offset + math.prod(shape) * max(1, stored.itemsize))
        kind = Text if stored.kind == "U" else Tensor
        return kind(shape, STRING, lambda: _fixed_width(read_all(region, offset), shape, stored))
    if stored.kind in "Mm" or stored.type is np.void:
        raw = stored.kind == "V" and stored.names is None
        hint = " (NumPy saves bfloat16 and 8-bit floats so, and does not record which)" if raw else ""
        return unreadable(shape, np.dtype(f"V{stored.itemsize}"), f"its type {stored.str} is not a number{hint}")
    native = stored if stored.isnative else stored.newbyteorder("=")
    return packed(region, offset, shape, native, swapped=not stored.isnative)


def strings(items: Iterable[bytes | str], shape: tuple[int, ...]) -> Array:
    encoded = [item.encode(errors="backslashreplace") if isinstance(item, str) else item for item in items]
    return np.array(encoded, STRING).reshape(shape)


def unreadable(shape: tuple[int, ...], dtype: DType, reason: str) -> Tensor:
    """A tensor that is listed, so that it is not lost unseen, but that refuses to give values."""

    def refuse() -> NoReturn:
        raise RegraftError(reason, "leave it out with --drop")

    return Tensor(shape, dtype, refuse)


def _check_fits(region: Region, end: int) -> None:
    if end > region.size:
        raise RegraftError(
            f"its values end at byte {end:,}, but only {region.size:,} are stored", f"the file is truncated: {AGAIN}"
        )


def _fixed_width(data: bytes, shape: tuple[int, ...], stored: DType) -> Array:
    width, encoding = stored.itemsize, "utf-32-le" if stored.isnative else "utf-32-be"
    items = (data[index * width : (index + 1) * width] for index in range(math.prod(shape)))
    if stored.kind == "S":
        return strings((item.rstrip(b"\0") for item in items), shape)
    return strings((item.decode(encoding, "backslashreplace").rstrip("\0") for item in items), shape)
