"""How far apart two tensors are, and a summary that rules most pairs out unread.

An error is max|got - want| / max|want|. The least, the greatest and the mean value do not depend on the layout, and
none can differ by more than the elements do: so tensors whose summaries are far apart cannot agree.
"""

import math
import zlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from regraft.core.dtypes import Array, DType

_TINY = 1e-30
_STRIDE = 37  # of a sample; a prime keeps it from following an axis
MASKED = -9e3  # attention masks add -1e4, -1e9, the least float or -inf


def numeric(array: Array) -> Array:
    """In float32 or float64. A string becomes its checksum."""
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype.kind in "OSU":
        texts = (x if isinstance(x, bytes) else str(x).encode(errors="surrogatepass") for x in array.flat)
        return np.fromiter(map(zlib.crc32, texts), np.float64).reshape(array.shape)
    return array.astype(np.float64 if array.dtype.kind in "iu" else np.float32)


def as_real(array: Array) -> Array:
    """Complex numbers get a last axis for their two parts, as they have in ONNX."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def error(want: Array, got: Array) -> float:
    """Infinite unless NaNs and infinities are in the same places."""
    if want.dtype.kind in "iu" and got.dtype.kind in "iu":  # float64 cannot tell large 64-bit integers apart
        unequal = want != got
        gap = np.abs(want[unequal].astype(object) - got[unequal].astype(object)).max(initial=0)
        return float(gap / max(_TINY, np.abs(numeric(want)).max(initial=0)))
    want, got = numeric(want), numeric(got)
    odd = ~np.isfinite(want)
    if not np.array_equal(want[odd], got[odd], equal_nan=True) or not np.isfinite(got[~odd]).all():
        return math.inf
    want, got = want[~odd].astype(np.float64), got[~odd]
    return float(np.abs(got - want).max(initial=0) / max(_TINY, np.abs(want).max(initial=0)))


def rms(array: Array) -> float:
    """The root mean square."""
    return math.sqrt(np.square(array, dtype=np.float64).mean()) if array.size else 0


def resolution(dtype: DType) -> float:
    """The error that a few roundings to this type can make."""
    return 8 * float(np.spacing(dtype.type(1)))


class Sketch:
    """A tensor with its summary. In `clean`, NaNs, infinities and masked scores are 0: they would hide all else.

    `shapes` are its own shape and others that the same elements, in the same order, had before a reshape.
    """

    def __init__(self, array: Array, shapes: Iterable[tuple[int, ...]] = ()) -> None:
        self.shapes = tuple(dict.fromkeys([array.shape, *shapes]))
        self.clean, self.nans = np.asarray(numeric(array), order="C"), 0
        low, high, mean = _summary(self.clean)
        if not (math.isfinite(high) and low > MASKED):
            self.nans = int(np.isnan(self.clean).sum())
            self.clean = _unmasked(np.where(np.isfinite(self.clean), self.clean, 0))
            low, high, mean = _summary(self.clean)
        self.summary = np.array([low, high, mean])
        self.scale = max(-low, high, _TINY)
        self.spread = (high - low) / self.scale

    def error(self, got: Array) -> float:
        """Against clean values in this tensor's own arrangement."""
        gap = np.asarray(got - self.clean)
        return max(abs(float(gap.min(initial=0))), float(gap.max(initial=0))) / self.scale

    @cached_property
    def typical(self) -> float:
        """The mean size of a value, by a sample. Where there are outliers, it is far below the `scale`."""
        return max(_TINY, float(np.abs(_sample(self.clean)).mean()))

    def typical_error(self, got: Array) -> float:
        return float(np.abs(_sample(got) - _sample(self.clean)).mean()) / self.typical


def _sample(array: Array) -> Array:
    return array.flat[:: _STRIDE if array.size > _STRIDE**3 else 1]


def _summary(array: Array) -> tuple[float, float, float]:
    return (float(array.min()), float(array.max()), float(array.mean())) if array.size else (0, 0, 0)


def _unmasked(array: Array) -> Array:
    low = float(array.min())
    masked = array <= low * 0.99
    if low > MASKED or masked.all() or np.abs(array[~masked]).max() > -low / 100:
        return array
    return np.where(masked, 0, array)
