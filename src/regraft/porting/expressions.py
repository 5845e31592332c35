"""From the addresses that a tensor of the target is to hold, to the source's tensors and the steps that make it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.transforms import Concat, Join, Only, Pad, Reshape, Steps, Transform
from regraft.porting.addresses import UNKNOWN, ZERO, AddressSpace
from regraft.porting.index_steps import steps_for


@dataclass(frozen=True)
class Expression:
    """One tensor: what the steps make of the sources."""

    sources: tuple[str, ...]
    steps: Steps = ()

    def then(self, *steps: Transform) -> "Expression":
        return Expression(self.sources, (*self.steps, *steps))


def joined(parts: Sequence[Expression], join: Join) -> Expression:
    """Steps that all parts take are written once."""
    steps: list[Transform] = []
    at = 0
    for (own, count), alike in itertools.groupby(parts, lambda part: (part.steps, len(part.sources))):
        for width in [len(list(alike))] if count == 1 else [1 for _ in alike]:
            if width == len(parts):
                steps += own
            elif own:
                steps.append(Only(tuple(range(at, at + max(width, count))), own))
            at += width
    return Expression(tuple(name for part in parts for name in part.sources), (*steps, join))


def expression_for(addresses: Array, space: AddressSpace) -> Expression | None:
    """None if they are all ZERO, if one is UNKNOWN, or if no steps can fetch them."""
    low, high = int(addresses.min()), int(addresses.max())
    if low == UNKNOWN or high == ZERO:
        return None
    leaf, start = space.leaf_at(high)
    if low >= start:
        steps = steps_for(addresses, leaf.shape, start)
        return None if steps is None else Expression(leaf.sources, (*leaf.steps, *steps))
    for axis in range(addresses.ndim):
        line = np.moveaxis(addresses, axis, -1)[(0,) * (addresses.ndim - 1)]
        if np.ptp(numbers := space.numbers(line)):
            return _from_parts(addresses, axis, numbers, space)
    return None


def _from_parts(addresses: Array, axis: int, numbers: Array, space: AddressSpace) -> Expression | None:
    """`numbers` are those of the leaves along an axis. Where they repeat, as heads do, one group stands for all."""
    size, shape = len(numbers), addresses.shape
    for period in (length for length in range(2, size // 2 + 1) if size % length == 0):
        if (numbers.reshape(-1, period) == numbers[:period]).all():
            grouped = expression_for(addresses.reshape(*shape[:axis], -1, period, *shape[axis + 1 :]), space)
            return grouped and grouped.then(Reshape(shape))
    parts: list[Expression] = []
    leading = 0
    for part in np.split(addresses, np.flatnonzero(np.diff(numbers)) + 1, axis):
        if part.max() != ZERO:
            if (found := expression_for(part, space)) is None:
                return None
            parts.append(found)
        elif parts:
            parts[-1] = parts[-1].then(Pad(axis, after=part.shape[axis]))
        else:
            leading = part.shape[axis]
    whole = joined(parts, Concat(axis)) if len(parts) > 1 else parts[0]
    return whole.then(Pad(axis, before=leading)) if leading else whole


def completed(addresses: Array, space: AddressSpace) -> Array | None:
    """Addresses for a whole tensor of which the input reached only a part, such as a table of positions.

    The part must be that of one leaf, with its axes in any order and shifted. What lies beyond the leaf is ZERO.
    """
    known = np.flatnonzero(addresses >= 0)
    if not known.size:
        return None
    values = addresses.reshape(-1)[known]
    leaf, start = space.leaf_at(int(values.max()))
    ours, theirs = (tuple(size for size in shape if size > 1) for shape in (addresses.shape, leaf.shape))
    if values.min() < start or len(ours) != len(theirs):
        return None
    places, origins = np.unravel_index(known, ours), np.unravel_index(values - start, theirs)
    orders = itertools.permutations(range(len(ours)))
    for order in sorted(orders, key=lambda each: sum(theirs[a] != size for a, size in zip(each, ours, strict=True))):
        shifts = [origins[axis] - place for axis, place in zip(order, places, strict=True)]
        if not any(map(np.ptp, shifts)):
            whole = space.addresses(leaf).reshape(theirs).transpose(order)
            return _shifted(whole, [int(shift[0]) for shift in shifts], ours).reshape(addresses.shape)
    return None


def _shifted(addresses: Array, shifts: Sequence[int], shape: tuple[int, ...]) -> Array:
    widths = [(max(0, -x), max(0, x + size - had)) for x, size, had in zip(shifts, shape, addresses.shape, strict=True)]
    window = tuple(slice(max(0, shift), max(0, shift) + size) for shift, size in zip(shifts, shape, strict=True))
    return np.pad(addresses, widths, constant_values=ZERO)[window]
