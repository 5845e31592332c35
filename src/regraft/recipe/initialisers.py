"""Tensors that have no source: constants, and seeded random values.

A tensor's random values depend on the seed and its own name alone, so adding a rule changes no other tensor. They come
from `RandomState`, whose streams NumPy has frozen: a stored recipe gives the same bits with any release.
"""

import hashlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, dtype_name, is_float
from regraft.core.errors import RegraftError, nearest
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.core.transforms import rounding
from regraft.core.transforms.layout import MAX_AXES

MAX_VALUES = 1 << 31
_BLOCK = 1 << 16  # part of the format: another size would draw other truncated values


def _truncated_normal(random: np.random.RandomState, count: int) -> Array:
    values = random.standard_normal(count)
    while (far := np.abs(values) > 2).any():
        values[far] = random.standard_normal(int(far.sum()))
    return values


_CONSTANT = {"zeros": 0, "ones": 1}
_RANDOM: dict[str, Callable[[np.random.RandomState, int], Array]] = {
    "normal": lambda random, count: random.standard_normal(count),
    "truncated-normal": _truncated_normal,
    "uniform": lambda random, count: random.uniform(-1, 1, count),
}
FILLS = (*_CONSTANT, *_RANDOM)


def filled(fill: str, shape: tuple[int, ...], dtype: DType, seed: int, name: str) -> Tensor:
    if fill not in FILLS:
        raise RegraftError(f"unknown fill {fill}", nearest(fill, FILLS) or f"known: {', '.join(FILLS)}")
    size = math.prod(shape)
    if min(shape, default=0) < 0 or max((size, *shape)) > MAX_VALUES or len(shape) > MAX_AXES:
        raise RegraftError(f"a fresh tensor cannot be {shape_text(shape)}", f"the limit is {MAX_VALUES:,} values")
    if dtype == STRING or (fill in _RANDOM and not is_float(dtype)):
        raise RegraftError(f"{dtype_name(dtype)} cannot be filled with {fill} values")

    def stream() -> Iterator[Array]:
        counts = (min(_BLOCK, size - done) for done in range(0, size, _BLOCK))
        if fill in _CONSTANT:
            return (np.full(count, _CONSTANT[fill], dtype) for count in counts)
        digest = hashlib.sha256(f"{seed}:{name}".encode(errors="surrogatepass")).digest()
        random = np.random.RandomState(np.frombuffer(digest, "<u4"))
        return (_RANDOM[fill](random, count).astype(dtype) for count in counts)

    return Tensor(shape, dtype, stream=stream)


def constant(values: object, dtype: DType) -> Tensor:
    try:
        array = np.array(values)
    except ValueError:
        raise RegraftError("the rows of `values` are not of one length") from None
    if array.dtype.kind not in "bif":
        raise RegraftError("`values` must be a number, or lists of numbers")
    return Tensor.of(rounding.cast(Tensor.of(array), dtype).numpy())
