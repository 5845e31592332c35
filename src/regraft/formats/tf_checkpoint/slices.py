"""Variables that are stored as slices, each under a binary key of its own. They come back whole."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array, DType
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.wire.proto_scanner import Buffer, fields, varint

_WHOLE_AXIS = -1


@dataclass(frozen=True)
class StoredSlice:
    key: bytes
    start: tuple[int, ...]
    shape: tuple[int, ...]


def decode_slice(buffer: Buffer, start: int, end: int, name: bytes, whole: tuple[int, ...]) -> StoredSlice:
    """A `TensorSliceProto` of the variable `name`, whose shape is `whole`."""
    extents = []
    for extent in fields(buffer, start, end):
        given = {field.number: varint(buffer, field.start)[0] for field in fields(buffer, extent.start, extent.end)}
        extents.append((given.get(1, 0), given.get(2, _WHOLE_AXIS)))
    starts = tuple(first for first, _ in extents)
    shape = tuple(size if length == _WHOLE_AXIS else length for (_, length), size in zip(extents, whole, strict=False))
    if len(extents) != len(whole) or any(sum(ends) > size for *ends, size in zip(starts, shape, whole, strict=True)):
        raise RegraftError(f"a slice lies outside its shape {shape_text(whole)}")
    return StoredSlice(_key(name, extents), starts, shape)


def assembled(shape: tuple[int, ...], dtype: DType, parts: Sequence[tuple[StoredSlice, Tensor]]) -> Tensor:
    """Slices along the first axis are streamed in turn. Others are put together in memory."""
    parts = sorted((part for part in parts if part[1].size), key=lambda part: part[0].start)

    def load() -> Array:
        whole = np.empty(shape, dtype)
        for where, tensor in parts:
            place = tuple(slice(at, at + size) for at, size in zip(where.start, where.shape, strict=True))
            whole[place] = tensor.numpy()
        return whole

    if all(where.shape[1:] == shape[1:] for where, _ in parts):
        tensor = Tensor(shape, dtype, stream=lambda: itertools.chain.from_iterable(t.chunks() for _, t in parts))
    else:
        tensor = Tensor(shape, dtype, load)
    if sum(part.size for _, part in parts) != tensor.size or _overlap([where for where, _ in parts]):
        raise RegraftError(f"its slices do not make up its shape {shape_text(shape)}", "some are missing, or overlap")
    return tensor


def _overlap(slices: Sequence[StoredSlice]) -> bool:
    if len(slices) < 2:
        return False
    starts = np.array([where.start for where in slices])
    ends = starts + np.array([where.shape for where in slices])
    return any(((starts[:i] < ends[i]) & (ends[:i] > starts[i])).all(axis=1).any() for i in range(1, len(slices)))


def _key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """TensorFlow's ordered code for: zero, the name, the rank, and each axis's start and length."""
    escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\x01" + rank + b"".join(_ordered(number) for extent in extents for number in extent)


def _ordered(number: int) -> bytes:
    """Two's complement in n bytes, big-endian, with the first n bits flipped."""
    length = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * length) ^ ((1 << length) - 1) << 7 * length).to_bytes(length, "big")
