"""A tensor whose shape and dtype are known, and whose values are read only when asked for.

Copying, casting, checksums and statistics go through `chunks`, in constant memory. Only rearranging needs `numpy`.
Nothing is cached: each call reads the file again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import EllipsisType

import numpy as np

from regraft.core.dtypes import Array, DType
from regraft.core.errors import AGAIN, RegraftError, refusing_os_errors, within

CHUNK_BYTES = 1 << 20
Index = tuple[int | slice | EllipsisType, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """Give `load` (the whole array), `stream` (flat arrays in C order, of any lengths), or both.

    `dtype` is always in the machine's byte order.
    """

    shape: tuple[int, ...]
    dtype: DType
    load: Callable[[], Array] | None = field(default=None, repr=False)
    stream: Callable[[], Iterable[Array]] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, values: object) -> "Tensor":
        given = np.asarray(values)
        array = given.astype(given.dtype.newbyteorder("="), copy=False)
        return cls(array.shape, array.dtype, lambda: array)

    @classmethod
    def in_file(cls, path: Path, offset: int, shape: Sequence[int], stored: DType) -> "Tensor":
        """Raw values in C order. `stored` may have either byte order. The caller checks that the range fits."""
        dtype = stored.newbyteorder("=")
        size = math.prod(shape) * stored.itemsize

        def stream() -> Iterator[Array]:
            for chunk in read_range(path, offset, size):
                yield chunk.view(stored).astype(dtype, copy=False)

        return cls(tuple(shape), dtype, stream=stream)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @refusing_os_errors()
    def numpy(self) -> Array:
        if self.load is not None:
            array = np.asarray(self.load())
            assert (array.shape, array.dtype) == (self.shape, self.dtype), (array.shape, array.dtype, self)
            return array
        flat, at = np.empty(self.size, self.dtype), 0
        for chunk in self.chunks():
            flat[at : at + chunk.size] = chunk
            at += chunk.size
        assert at == self.size, (at, self)
        return flat.reshape(self.shape)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy or None)

    def chunks(self) -> Iterator[Array]:
        """Flat, contiguous pieces in C order. `chunk.view(np.uint8)` is their bytes."""
        if self.stream is not None:
            yield from self.stream()
            return
        array = self.numpy()
        for piece in (array[slab] for slab in slabs(array.shape, array.itemsize)):
            # Gathered in memory's order first, a transposed piece is then reordered within the cache.
            yield (piece if piece.flags.c_contiguous else piece.copy("K")).ravel()

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        new = tuple(shape)
        assert math.prod(new) == self.size, (new, self)
        return Tensor(new, self.dtype, lambda: self.numpy().reshape(new), self.chunks)

    def transpose(self, axes: Sequence[int]) -> "Tensor":
        shape = tuple(self.shape[axis] for axis in axes)
        moved = [axis for axis in axes if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        return Tensor(shape, self.dtype, lambda: self.numpy().transpose(axes))

    def map(self, function: Callable[[Array], Array], dtype: DType | None = None) -> "Tensor":
        """Apply an element-wise function, a chunk at a time. It must return `dtype`, by default this tensor's."""
        return Tensor(self.shape, self.dtype if dtype is None else dtype, stream=lambda: map(function, self.chunks()))

    def astype(self, dtype: DType) -> "Tensor":
        return self if dtype == self.dtype else self.map(lambda chunk: chunk.astype(dtype), dtype)


def located(tensor: Tensor, place: str, only: type[RegraftError] = RegraftError) -> Tensor:
    """The same tensor, whose refusals begin with `place`."""

    def load() -> Array:
        with within(place, only):
            return tensor.numpy()

    def stream() -> Iterator[Array]:
        with within(place, only):
            yield from tensor.chunks()

    return Tensor(tensor.shape, tensor.dtype, load, stream)


def read_range(path: Path, offset: int, size: int) -> Iterator[Array]:
    """Bytes of a file, as uint8 arrays. Unlike a memory map, this keeps the file out of resident memory."""
    with path.open("rb") as file:
        file.seek(offset)
        for done in range(0, size, CHUNK_BYTES):
            chunk = np.empty(min(CHUNK_BYTES, size - done), np.uint8)
            if file.readinto(chunk.data) != chunk.size:
                raise RegraftError(f"{path}: the file is truncated", AGAIN)
            yield chunk


def slabs(shape: tuple[int, ...], itemsize: int, chunks: tuple[int, ...] | None = None) -> Iterator[Index]:
    """Indices that cover an array in C order. They take whole rows of a file's `chunks`, so none is inflated twice."""
    if 0 in shape:
        return
    if math.prod(shape) * itemsize <= CHUNK_BYTES or not shape:
        yield (...,)
        return
    height = chunks[0] if chunks else 1
    rows = CHUNK_BYTES // (math.prod(shape[1:]) * itemsize)
    if rows == 0 and height == 1:
        for row in range(shape[0]):
            yield from ((row, *rest) for rest in slabs(shape[1:], itemsize, chunks and chunks[1:]))
    else:
        step = max(1, rows // height) * height
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
