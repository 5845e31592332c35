"""A tensor's range, mean and deviation, in constant memory."""

import math
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import STRING
from regraft.core.tensor import Tensor


@dataclass(frozen=True)
class Statistics:
    """The four figures are over the finite values (if complex, their magnitudes), and None if there are none."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nans: int
    infinities: int


def statistics(tensor: Tensor) -> Statistics | None:
    if tensor.dtype == STRING or tensor.dtype.kind in "SUMm":
        return None
    count = nans = infinities = 0
    low, high, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for chunk in tensor.chunks():
        with np.errstate(all="ignore"):
            values = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
            if not (finite := np.isfinite(values)).all():
                nans += int(np.isnan(values).sum())
                infinities += int(np.isinf(values).sum())
                values = values[finite]
            if not values.size:
                continue
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            # Deviations are summed about each chunk's own mean, which a large offset cannot swamp.
            centre = float(values.mean())
            shift, share = centre - mean, values.size / (count + values.size)
            squares += float(np.square(values - centre).sum()) + shift * shift * count * share
        mean += shift * share
        count += values.size
    if not count:
        return Statistics(None, None, None, None, nans, infinities)
    return Statistics(low, high, mean, math.sqrt(squares / count), nans, infinities)
