"""Compare two sets of weights by name, a chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from regraft.core import progress
from regraft.core.dtypes import STRING, Array, DType
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights

Status = Literal["equal", "close", "values", "dtype", "shape"]


@dataclass(frozen=True)
class TensorPair:
    """Two tensors of one name. `status` is "equal", "close" (within the tolerance), or what differs.

    `error` is the largest absolute difference, and infinite where a NaN or an infinity is on one side only.
    `relative_error` is that over the largest finite magnitude in the first tensor. Both are None if shapes differ.
    """

    name: str
    status: Status
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    dtypes: tuple[DType, DType]
    error: float | None = None
    relative_error: float | None = None

    @property
    def agrees(self) -> bool:
        return self.status in ("equal", "close")


def compare(a: Weights, b: Weights, names: list[str], tolerance: float, atol: float) -> list[TensorPair]:
    """With no tolerance, dtypes must be the same too. With one, the values alone decide."""
    pairs = []
    with progress.task("comparing", sum(a[name].nbytes for name in names)) as advance:
        for name in names:
            pairs.append(_pair(name, a[name], b[name], tolerance, atol))
            advance(a[name].nbytes)
    return pairs


def _pair(name: str, a: Tensor, b: Tensor, tolerance: float, atol: float) -> TensorPair:
    shapes, dtypes = (a.shape, b.shape), (a.dtype, b.dtype)
    if a.shape != b.shape:
        return TensorPair(name, "shape", shapes, dtypes)
    if (a.dtype == STRING) != (b.dtype == STRING):
        return TensorPair(name, "dtype", shapes, dtypes)
    error = max((_error(x, y) for x, y in _in_step(a, b)), default=0.0)
    scale = max(map(_magnitude, a.chunks())) if 0 < error < math.inf else 0.0
    status: Status = "values" if error else "equal"
    if error <= atol + tolerance * scale and (error or a.dtype != b.dtype):
        status = "close" if tolerance or atol else "dtype"
    return TensorPair(name, status, shapes, dtypes, error, error and (error / scale if scale else math.inf))


def _in_step(a: Tensor, b: Tensor) -> Iterator[tuple[Array, Array]]:
    """Chunks of equal length. Both tensors are read to their ends, which is where checksums are checked."""
    others, y = b.chunks(), np.empty(0)
    for x in a.chunks():
        while x.size:
            y = y if y.size else next(others)
            count = min(x.size, y.size)
            yield x[:count], y[:count]
            x, y = x[count:], y[count:]
    for _ in others:
        pass


def _error(x: Array, y: Array) -> float:
    if x.dtype.kind in "OSU":
        return 0.0 if np.array_equal(x, y) else math.inf
    if x.dtype == y.dtype and np.array_equal(x.view(np.uint8), y.view(np.uint8)):
        return 0.0
    if x.dtype.kind in "iu" and y.dtype.kind in "iu" and 8 in (x.itemsize, y.itemsize):
        unequal = x != y  # float64 cannot tell large 64-bit integers apart
        return float(np.abs(x[unequal].astype(object) - y[unequal].astype(object)).max(initial=0))
    with np.errstate(all="ignore"):
        x, y = _wide(x), _wide(y)
        gaps = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
    return math.inf if np.isnan(gaps).any() else float(gaps.max(initial=0))


def _magnitude(x: Array) -> float:
    sizes = np.abs(_wide(x))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _wide(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
