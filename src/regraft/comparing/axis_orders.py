"""The ways in which two frameworks may lay out the same tensor: its axes in another order, merged or split."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array

Sizes = tuple[int, ...]

SAMPLES = 256
_MOST_AXES = 5  # with more, only channels first and last are tried


@dataclass(frozen=True)
class Arrangement:
    """Takes the port's tensor to the source's `shape`."""

    view: Sizes
    axes: Sizes
    shape: Sizes

    def __call__(self, array: Array) -> Array:
        return array.reshape(self.view).transpose(self.axes).reshape(self.shape)

    def origins(self, places: Array) -> Array:
        """Where the elements at the flat `places` of the result come from."""
        index = np.unravel_index(places, [self.view[axis] for axis in self.axes])
        return np.asarray(np.ravel_multi_index([index[axis] for axis in inverse(self.axes)], self.view))

    @property
    def is_twisted(self) -> bool:
        """Whether it exchanges axes of one size, as height and width, which no change of layout does."""
        rank, pairs = len(self.axes), itertools.combinations(self.axes, 2)
        batches = (0, 1) if rank > 3 else (0,)  # a batch of 1 is left out of the view
        rotations = [(*range(batch), *np.roll(range(batch, rank), by)) for batch in batches for by in (1, -1)]
        return self.axes not in rotations and any(a > b and self.view[a] == self.view[b] for a, b in pairs)

    def undone(self, shape: Sizes) -> "Arrangement":
        """The way back, to the port's `shape`."""
        return Arrangement(permuted(self.view, self.axes), inverse(self.axes), shape)


def permuted(shape: Sizes, axes: Sizes) -> Sizes:
    return tuple(shape[axis] for axis in axes)


def inverse(axes: Sizes) -> Sizes:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def channel_moves(rank: int) -> list[Sizes]:
    """Channels last to first, and first to last."""
    return list(dict.fromkeys([(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)])) if rank > 2 else []


@functools.lru_cache(maxsize=1024)
def probes(ours: tuple[Sizes, ...], theirs: tuple[Sizes, ...]) -> tuple[list[Arrangement], Array, Array]:
    """Each arrangement between tensors of those shapes, a sample of our places, and for each where theirs are."""
    size = math.prod(ours[0])
    places = np.arange(size) if size <= SAMPLES else np.random.default_rng(0).integers(size, size=SAMPLES)
    distinct: dict[bytes, tuple[Arrangement, Array]] = {}
    for arrangement in _arrangements(ours, theirs):
        origins = arrangement.origins(places)
        distinct.setdefault(origins.tobytes(), (arrangement, origins))
    return [found for found, _ in distinct.values()], places, np.stack([origins for _, origins in distinct.values()])


def _arrangements(ours: tuple[Sizes, ...], theirs: tuple[Sizes, ...]) -> Iterator[Arrangement]:
    for view in map(_squeezed, theirs):
        yield from (Arrangement(view, axes, ours[0]) for axes in _orders(len(view)))
    for shape in map(_squeezed, ours):
        for axes in _orders(len(shape)):
            yield Arrangement(permuted(shape, axes), inverse(axes), ours[0])


def output_arrangements(ours: Sizes, theirs: Sizes, moved: bool) -> list[Arrangement]:
    """Nothing downstream can make up for an output's order, so only a plain change of layout is allowed.

    Between equal shapes it is allowed only if the inputs' layout `moved` too.
    """
    if math.prod(ours) != math.prod(theirs):
        return []
    rank = len(theirs)
    orders = [*channel_moves(rank)] if moved or ours != theirs else []
    if (ours != theirs and rank > 1) or (moved and rank == 3):
        orders.append((1, 0, *range(2, rank)))  # time first or batch first
    fitting = [axes for axes in orders if permuted(theirs, axes) == ours]
    if ours == theirs or sorted(ours) != sorted(theirs) or _squeezed(ours) == _squeezed(theirs):
        fitting.insert(0, tuple(range(rank)))
    return [Arrangement(theirs, axes, ours) for axes in fitting]


def _squeezed(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1) or (1,)


def _orders(rank: int) -> list[Sizes]:
    if rank > _MOST_AXES:
        return [tuple(range(rank)), *channel_moves(rank)]
    return list(itertools.permutations(range(rank)))
