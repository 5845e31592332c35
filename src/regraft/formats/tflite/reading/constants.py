"""A constant's values, which stay in the file: plain, packed into a few bits each, strings, or sparse."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regraft.core.dtypes import STRING, Array, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import bytes_text, shape_text
from regraft.formats.tflite.network import FILL_LIMIT
from regraft.formats.tflite.reading.schema import INDEX_TYPES, PACKED_TYPES, DimensionSlot, SparsitySlot
from regraft.wire.flatbuffer import Malformed, Table


@dataclass(frozen=True)
class Bytes:
    """A stretch of the model's file."""

    path: Path
    start: int
    size: int

    def raw(self) -> Tensor:
        return Tensor.in_file(self.path, self.start, (self.size,), np.dtype(np.uint8))


def dense_constant(data: Bytes, kind: str, shape: tuple[int, ...]) -> Tensor:
    count = math.prod(shape)
    if kind == "string":
        if data.size < 4 * (count + 2):
            raise Malformed(f"{count:,} strings have only {data.size:,} bytes")
        return Tensor(shape, STRING, lambda: _strings(data, count).reshape(shape))
    name, bits = PACKED_TYPES.get(kind) or (kind, 8 * dtype_named(kind).itemsize)
    if data.size != -(-count * bits // 8):
        raise Malformed(f"a tensor of {kind} and shape {shape_text(shape)} has {data.size:,} bytes")
    dtype = dtype_named(name)
    if kind in PACKED_TYPES:
        return Tensor(shape, dtype, lambda: _unpacked(data.raw().numpy().view(dtype), bits)[:count].reshape(shape))
    if kind == "bool":
        return data.raw().map(lambda chunk: chunk != 0, dtype).reshape(shape)
    return Tensor.in_file(data.path, data.start, shape, dtype.newbyteorder("<"))


def _unpacked(packed: Array, bits: int) -> Array:
    """The first value lies in a byte's lowest bits. A shift to the right keeps the sign."""
    return np.stack([(packed << (8 - bits - low)) >> (8 - bits) for low in range(0, 8, bits)], axis=1).ravel()


def _strings(data: Bytes, count: int) -> Array:
    """Their number, then the offset of each and of the end, then their text."""
    raw = data.raw().numpy().tobytes()
    listed, *offsets = np.frombuffer(raw, "<i4", count + 2).tolist()
    if listed != count or offsets != sorted(offsets) or offsets[0] < 0 or offsets[-1] > len(raw):
        raise RegraftError(f"{data.path}: a tensor of strings is damaged", AGAIN)
    return np.array([raw[start:end] for start, end in itertools.pairwise(offsets)], STRING)


@dataclass(frozen=True)
class _Level:
    """One level of a sparse tensor's tree, which runs along `axis` in steps of `stride`.

    A dense level has `size` children under each parent. In a sparse one, `segments` says which of `indices` they are.
    """

    axis: int
    stride: int
    size: int
    segments: Tensor | None
    indices: Tensor | None


def sparse_constant(data: Bytes, kind: str, shape: tuple[int, ...], sparsity: Table) -> Tensor:
    if kind == "string" or kind in PACKED_TYPES:
        raise RegraftError(f"a sparse tensor of {kind} is not supported")
    dtype = dtype_named(kind)
    if math.prod(shape) * dtype.itemsize > FILL_LIMIT:
        raise RegraftError(
            f"a sparse tensor declares the huge shape {shape_text(shape)}",
            f"at most {bytes_text(FILL_LIMIT)} are filled in for one",
        )
    levels, values = _levels(data.path, shape, sparsity), dense_constant(data, kind, (data.size // dtype.itemsize,))

    def load() -> Array:
        places, dense = _places(levels, shape, values.size), np.zeros(math.prod(shape), dtype)
        if places is None:
            raise RegraftError(f"{data.path}: the indices of a sparse tensor are damaged", AGAIN)
        dense[places] = values.numpy()
        return dense.reshape(shape)

    return Tensor(shape, dtype, load)


def _levels(path: Path, shape: tuple[int, ...], sparsity: Table) -> list[_Level]:
    """The tensor's own axes come first, in any order, and count whole blocks. The axes of a block follow."""
    order, blocked = (sparsity.numbers(slot, "i") for slot in (SparsitySlot.TRAVERSAL_ORDER, SparsitySlot.BLOCK_MAP))
    tables, axes = list(sparsity.tables(SparsitySlot.DIMENSIONS)), [*range(len(shape)), *blocked]
    fits = len(set(blocked)) == len(blocked) and set(blocked) <= set(range(len(shape)))
    if not fits or sorted(order) != list(range(len(axes))) or len(tables) != len(order):
        raise Malformed("a sparse tensor's axes do not fit its shape")
    sizes = {place: table.number(DimensionSlot.DENSE_SIZE, "i") for place, table in zip(order, tables, strict=True)}
    blocks = {axis: sizes[place] for place, axis in enumerate(blocked, len(shape))}
    if any(size < 1 or shape[axis] % size for axis, size in blocks.items()):
        raise Malformed("a sparse tensor's blocks do not fit its shape")
    levels = []
    for place, table in zip(order, tables, strict=True):
        axis, block = axes[place], blocks.get(axes[place], 1)
        stride, size = (block, shape[axis] // block) if place < len(shape) else (1, block)
        if table.number(DimensionSlot.IS_SPARSE, "b"):
            segments, indices = (_indices(path, table, x) for x in (DimensionSlot.SEGMENTS, DimensionSlot.INDICES))
            levels.append(_Level(axis, stride, size, segments, indices))
        else:
            levels.append(_Level(axis, stride, size, None, None))
    return levels


def _indices(path: Path, dimension: Table, slot: int) -> Tensor:
    """A union's type is in the slot before it."""
    code, vector = INDEX_TYPES.get(dimension.number(slot - 1, "B")), dimension.table(slot)
    if code is None or vector is None:
        raise Malformed("a sparse tensor lacks its indices")
    start, size = vector.payload(0, np.dtype(code).itemsize)
    return Tensor.in_file(path, start, (size // np.dtype(code).itemsize,), np.dtype(code))


def _places(levels: Sequence[_Level], shape: tuple[int, ...], count: int) -> Array | None:
    """Where each of the `count` stored values goes in the flat tensor. None if the indices make no sense."""
    places = np.zeros(1, np.int64)
    for level in levels:
        step = level.stride * math.prod(shape[level.axis + 1 :])
        if level.segments is None or level.indices is None:
            places = (places[:, None] + np.arange(level.size) * step).ravel()
        else:
            segments, indices = (x.numpy().astype(np.int64) for x in (level.segments, level.indices))
            counts, inside = np.diff(segments), (indices >= 0) & (indices < level.size)
            if len(counts) != len(places) or (counts < 0).any() or counts.sum() != len(indices) or not inside.all():
                return None
            places = np.repeat(places, counts) + indices * step
        if len(places) > math.prod(shape):
            return None
    return places if len(places) == count else None
