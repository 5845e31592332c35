"""ND4J's arrays: a shape-info vector `[rank, sizes..., strides..., flags, step, order]`, and bytes in either order."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, dtype_named
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.samediff.schema import DTYPE_NAMES, EMPTY_FLAG, ArraySlot
from regraft.wire.flatbuffer import Malformed, Table

_MOST_AXES = 32


def dtype_coded(code: int) -> DType:
    if code not in DTYPE_NAMES:
        raise Malformed(f"{code} is not one of ND4J's types")
    return dtype_named(DTYPE_NAMES[code])


def read_array(table: Table, path: Path, declared: DType | None = None) -> Tensor:
    """`declared` is the variable's type. An empty array's own is often wrong."""
    info = table.numbers(ArraySlot.SHAPE_INFO, "q")
    rank = info[0] if info else -1
    if not 0 <= rank <= _MOST_AXES or len(info) < 2 * rank + 4 or min(info[: 2 * rank + 1]) < 0:
        raise Malformed("an array has no valid shape")
    shape, strides = info[1 : rank + 1], info[rank + 1 : 2 * rank + 1]
    if math.prod(size or 1 for size in shape) >= 1 << 40:
        raise Malformed(f"an array has the impossible shape {shape}")
    if info[2 * rank + 1] & EMPTY_FLAG or 0 in shape:
        dtype = dtype_coded(table.number(ArraySlot.DTYPE, "b")) if declared is None else declared
        return Tensor.of(np.empty(shape if 0 in shape else (0,), dtype))
    dtype = dtype_coded(table.number(ArraySlot.DTYPE, "b"))
    start, size = table.payload(ArraySlot.BYTES)
    count = math.prod(shape)
    if size < count * dtype.itemsize:
        raise Malformed(f"an array of shape {shape} has only {size:,} bytes")
    if dtype == STRING:
        raw = Tensor.in_file(path, start, (size,), np.dtype(np.uint8))
        return Tensor(shape, STRING, lambda: _strings(raw.numpy().tobytes(), count, path).reshape(shape))
    order = ">" if table.number(ArraySlot.BIG_ENDIAN, "b") else "<"
    bits = Tensor.in_file(path, start, (count,), np.dtype(f"{order}u{dtype.itemsize}"))
    return _arranged(bits.map(lambda x: x == 1 if dtype.kind == "b" else x.view(dtype), dtype), shape, strides)


def _arranged(flat: Tensor, shape: tuple[int, ...], strides: Sequence[int]) -> Tensor:
    """Java copies a view before it writes, so the strides are those of C's order, Fortran's, or a permutation."""
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored = [shape[axis] for axis in axes]
    if any(shape[axis] != 1 and strides[axis] != math.prod(stored[i + 1 :]) for i, axis in enumerate(axes)):
        raise Malformed(f"an array of shape {shape} has the strides {tuple(strides)}")
    return flat.reshape(stored).transpose([axes.index(axis) for axis in range(len(shape))])


def _strings(raw: bytes, count: int, path: Path) -> Array:
    """Offsets and then text. The offsets are little-endian, but in January 2019 big-endian and behind a count."""
    for skipped, dtype in ((0, "<i8"), (0, ">i8"), (8, ">i8")):
        start = skipped + 8 * (count + 1)
        if start > len(raw):
            continue
        offsets = np.frombuffer(raw, dtype, count + 1, skipped).tolist()
        if offsets[0] == 0 and offsets == sorted(offsets) and start + offsets[-1] <= len(raw):
            return np.array([raw[start + a : start + b] for a, b in itertools.pairwise(offsets)], STRING)
    raise RegraftError(f"{path}: an array of strings is damaged")
