"""A tensor that a checkpoint stores as slices. It comes back whole."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from regraft.core.dtypes import Array, DType
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text


class Slice(NamedTuple):
    start: tuple[int, ...]
    values: Tensor


def assembled(shape: tuple[int, ...], dtype: DType, slices: Iterable[Slice]) -> Tensor:
    """Slices along the first axis are streamed in turn. Others are put together in memory."""
    parts = sorted((part for part in slices if part.values.size), key=lambda part: part.start)
    if not _fill(shape, parts):
        raise RegraftError(f"its slices do not make up its shape {shape_text(shape)}", "some are missing, or overlap")
    if all(values.shape[1:] == shape[1:] for _, values in parts):
        return Tensor(shape, dtype, stream=lambda: itertools.chain.from_iterable(x.chunks() for _, x in parts))

    def load() -> Array:
        whole = np.empty(shape, dtype)
        for start, values in parts:
            whole[tuple(slice(at, at + size) for at, size in zip(start, values.shape, strict=True))] = values.numpy()
        return whole

    return Tensor(shape, dtype, load)


def _fill(shape: tuple[int, ...], parts: Sequence[Slice]) -> bool:
    """Slices that lie inside the tensor, do not overlap and add up to its size leave no value out."""
    if any(len(start) != len(shape) or values.ndim != len(shape) for start, values in parts):
        return False
    if sum(values.size for _, values in parts) != math.prod(shape):
        return False
    starts = np.array([start for start, _ in parts], np.int64).reshape(len(parts), len(shape))
    ends = starts + np.array([values.shape for _, values in parts], np.int64).reshape(starts.shape)
    overlaps = (((starts[:at] < ends[at]) & (starts[at] < ends[:at])).all(1).any() for at in range(1, len(parts)))
    return bool((ends <= shape).all()) and not any(overlaps)
