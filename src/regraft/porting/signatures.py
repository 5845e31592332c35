"""Tell whether two layers read the same values, in whatever layout, and in which order of channels."""

import functools
import itertools
import math

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.transforms import Shape
from regraft.runtime.tracing.measures import Sketch

_TINY = 1e-30
_SAMPLES = 128
_MOST_RUNS = 16
_LEAST_GAIN = 0.1  # in correlation
_CHANCE = 3.5  # deviations of the correlation of unrelated channels


class Signature:
    """The mean, the deviation and the extremes of each channel. They do not depend on the order of the positions.

    The `digest` does not depend on the order of the channels either.
    """

    def __init__(self, array: Array, axes: Shape) -> None:
        rows = by_channel(Sketch(np.asarray(array, np.float32)).clean, axes)
        if not rows.size:
            rows = np.zeros((1, max(1, rows.shape[1])), np.float32)
        low, mean = rows.min(0), rows.mean(0, dtype=np.float64)
        with np.errstate(over="ignore"):
            variance = np.square(rows - mean.astype(np.float32)).mean(0, dtype=np.float64).clip(max=1e70)
        self.values = np.stack([mean, np.sqrt(variance), low, rows.max(0)], axis=1)
        deviation = math.sqrt(variance.mean() + mean.var())
        self.digest = np.array([mean.mean(), deviation, low.min(), self.values[:, 3].max()])


def by_channel(array: Array, axes: Shape) -> Array:
    """As (positions, channels)."""
    array = np.asarray(array)
    last = np.moveaxis(array, axes, range(-len(axes), 0))
    channels = math.prod(array.shape[axis] for axis in axes)
    return last.reshape(array.size // max(1, channels), channels)


def distance(want: Array, got: Array) -> float:
    """Relative to the size of both, so at most 2."""
    with np.errstate(all="ignore"):
        gap = np.linalg.norm(got - want) / max(_TINY, float(np.linalg.norm(want)), float(np.linalg.norm(got)))
    return float(gap) if math.isfinite(gap) else 2


def aligned(ours: Signature, theirs: Signature, tolerance: float, may_reorder: bool) -> tuple[float, Array | None]:
    """How far `theirs` is from `ours`, and which of our channels each of theirs is, if they are in another order.

    The orders that are tried are those of a flatten, and those of a few blocks that are joined the other way round.
    """
    want, got = ours.values, theirs.values
    if want.shape != got.shape:
        return distance(ours.digest, theirs.digest), None
    plain = distance(want, got)
    if plain <= tolerance or not may_reorder:
        return plain, None
    if distance(ours.digest, theirs.digest) > tolerance:
        order = _correlated_order(want, got)
        return (plain, None) if order is None else (distance(want[order], got), order)
    for order in (_nearest_factor_order(want, got), _order_of_runs(want, got, tolerance)):
        if order is not None and (gap := distance(want[order], got)) <= tolerance:
            return gap, order
    return plain, None


def _correlated_order(want: Array, got: Array) -> Array | None:
    """After a mistake, as with another activation, values are only alike. Each factor more must fit better still."""
    want, got = (_standardised(values) for values in (want, got))
    best, most = None, float(np.mean(want * got))
    for factors in (2, 3):
        order = _nearest_factor_order(want, got, factors)
        correlation = -1 if order is None else float(np.mean(want[order] * got))
        if correlation > most + max(_LEAST_GAIN, _CHANCE / math.sqrt(len(want))):
            best, most = order, correlation
    return best


def _standardised(values: Array) -> Array:
    """A statistic that is the same in all channels, as the deviation of one position is, becomes 0."""
    centred = values - values.mean(0)
    return np.asarray(centred / np.maximum(centred.std(0), _TINY))


@functools.lru_cache(maxsize=64)
def _factor_orders(count: int) -> tuple[list[tuple[Shape, Shape]], Array, Array]:
    """Each way to see the channels as two or three axes and to transpose those; some places; and what comes there."""
    divisors = [size for size in range(2, math.isqrt(count) + 1) if count % size == 0]
    divisors = sorted({*divisors, *(count // size for size in divisors)})
    orders: list[tuple[Shape, Shape]] = [((size, count // size), (1, 0)) for size in divisors]
    for first, second in itertools.product(divisors, repeat=2):
        if count % (first * second) == 0 and first * second < count:
            sizes = (first, second, count // (first * second))
            orders += [(sizes, axes) for axes in ((0, 2, 1), (1, 0, 2), (2, 1, 0))]
    places = np.arange(count) if count <= _SAMPLES else np.random.default_rng(0).integers(count, size=_SAMPLES)
    origins = np.zeros((len(orders), len(places)), np.intp)
    for row, (view, axes) in zip(origins, orders, strict=True):
        index = np.unravel_index(places, [view[axis] for axis in axes])
        row[:] = np.ravel_multi_index([index[axes.index(axis)] for axis in range(len(view))], view)
    return orders, places, origins


def _nearest_factor_order(want: Array, got: Array, most_factors: int = 3) -> Array | None:
    orders, places, origins = _factor_orders(len(want))
    if not orders:
        return None
    gaps = np.square(want[origins] - got[places]).sum((1, 2))
    gaps[[len(view) > most_factors for view, _ in orders]] = np.inf
    likeliest = (orders[at] for at in np.argsort(gaps, kind="stable")[:4] if len(orders[at][0]) <= most_factors)
    whole = (np.arange(len(want)).reshape(view).transpose(axes).ravel() for view, axes in likeliest)
    return min(whole, key=lambda order: distance(want[order], got), default=None)


def _order_of_runs(want: Array, got: Array, tolerance: float) -> Array | None:
    """Each run is the longest that fits, since channels that are all zeros fit anywhere."""
    limit, free = 10 * tolerance * np.abs(want).max(), np.ones(len(want), bool)
    runs: list[Array] = []
    while (done := len(want) - int(free.sum())) < len(want):
        starts = np.flatnonzero(free & (np.abs(want - got[done]).max(1) <= limit))[:_SAMPLES]
        lengths = [_run_length(want[start:], got[done:], free[start:], limit) for start in starts]
        if max(lengths, default=0) < 2 or len(runs) == _MOST_RUNS:
            return None
        runs.append(starts[np.argmax(lengths)] + np.arange(max(lengths)))
        free[runs[-1]] = False
    return np.concatenate(runs)


def _run_length(want: Array, got: Array, free: Array, limit: float) -> int:
    count = min(len(want), len(got))
    fits = free[:count] & (np.abs(want[:count] - got[:count]).max(1) <= limit)
    return count if fits.all() else int(fits.argmin())
