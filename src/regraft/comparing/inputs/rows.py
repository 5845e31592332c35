"""The rows of a batch: taking some of them, and telling whether a side treats each by itself."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regraft.comparing.inputs.draws import Arrays, Draw
from regraft.core.dtypes import Array
from regraft.core.request import Shape
from regraft.runtime.tracing import measures


def batched(arrays: Arrays, declared: Mapping[str, Shape | None]) -> list[str]:
    """The inputs whose first axis is dynamic, if they all have the same number of rows."""
    names = [name for name, x in arrays.items() if x.ndim and (declared[name] or (None,))[0] is None]
    return names if len({len(arrays[name]) for name in names}) == 1 and len(arrays[names[0]]) else []


def taken(draw: Draw, names: Sequence[str], start: int, count: int) -> Draw:
    """`count` rows of the inputs `names`. Past the last row, the first ones are repeated."""
    total = len(draw.arrays[names[0]])
    if (start, count) == (0, total):
        return draw
    places = np.arange(start, start + count) % total
    last = min(total, start + count) - 1
    words = f"row {start} of " if last == start else f"rows {start} to {last} of "
    arrays = {**draw.arrays, **{name: draw.arrays[name][places] for name in names}}
    return Draw(arrays, words + draw.told if total > 1 else draw.told)


def in_chunks(draw: Draw, names: Sequence[str], count: int) -> Iterator[Draw]:
    for start in range(0, len(draw.arrays[names[0]]), count):
        yield taken(draw, names, start, count)


def are_joined(apart: Sequence[Arrays], together: Arrays, tolerance: float) -> bool:
    """Whether a batch's outputs are what its rows give one at a time. A single number, such as a loss, need not be."""

    def is_joined(name: str, array: Array) -> bool:
        fitting = (joined for joined in _joinings([each[name] for each in apart]) if joined.shape == array.shape)
        return any(measures.error(joined, array) <= tolerance for joined in fitting)

    return all(is_joined(name, array) for name, array in together.items() if array.ndim)


def keeps_its_batch(before: Array, after: Array, rows: int) -> bool:
    """Whether an output for another number than `rows` still has that many, and has changed along another axis."""
    return bool(before.shape[:1] == after.shape[:1] == (rows,) and before.shape != after.shape)


def _joinings(singles: Sequence[Array]) -> Iterator[Array]:
    """The ways in which a batch's output may hold those of its rows."""
    first = singles[0]
    if all(each.shape == first.shape for each in singles):
        yield from (np.stack(singles, axis) for axis in range(first.ndim + 1))  # a row's own axis was squeezed
        yield from (np.concatenate(singles, axis) for axis, size in enumerate(first.shape) if size == 1 or not axis)
        if all(np.array_equal(each, first) for each in singles):
            yield first
