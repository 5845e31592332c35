"""A layer's weights in one form, whatever their layout: the first axis is that of the layer's channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.comparing.axis_orders import inverse
from regraft.core.dtypes import Array
from regraft.core.transforms import Shape
from regraft.porting.addresses import AddressSpace
from regraft.porting.side import Side

_REPEATING = frozenset(["Expand", "Gather", "Tile"])


@dataclass(frozen=True)
class Term:
    """The fixed tensor `name`, which has `shape`, and only repeats itself along the axes on which `distinct` is 1.

    Its distinct values are seen as `view`, transposed by `axes`, and given the shape `form`. A kernel's form is
    (channels, input channels, cells of the window), and any other's is (channels, values for each).
    """

    name: str
    shape: Shape
    distinct: Shape
    view: Shape
    axes: Shape
    form: Shape

    def read(self, array: Array) -> Array:
        part = np.asarray(array)[tuple(map(slice, self.distinct))]
        return part.reshape(self.view).transpose(self.axes).reshape(self.form)

    def write(self, array: Array) -> Array:
        part = array.reshape([self.view[axis] for axis in self.axes]).transpose(inverse(self.axes))
        return np.broadcast_to(part.reshape(self.distinct), self.shape)


def kernel_term(name: str, shape: Shape, view: Shape, *groups: Sequence[int]) -> Term:
    """`groups` are the axes of `view` that hold the channels, the input channels and the cells."""
    form = tuple(math.prod(view[axis] for axis in group) for group in groups)
    return Term(name, shape, shape, view, tuple(axis for group in groups for axis in group), form)


def flat_term(side: Side, name: str, channels: int | None = None) -> Term:
    """By default each of its values is a channel."""
    distinct = distinct_shape(side, name)
    size = math.prod(distinct)
    rows = channels or size
    return Term(name, side.shape(name), distinct, (size,), (0,), (rows, size // rows))


def aligned_term(side: Side, name: str, rank: int, axes: Shape) -> Term:
    """For a tensor that is broadcast against one of this rank, whose channels lie along `axes`."""
    distinct = distinct_shape(side, name)
    view = (1,) * (rank - len(distinct)) + distinct
    order = (*axes, *(axis for axis in range(rank) if axis not in axes))
    return Term(name, side.shape(name), distinct, view, order, (math.prod(view), 1))


def spread_axes(side: Side, name: str, rank: int) -> Shape:
    """The axes along which a tensor differs, when it is broadcast to this rank."""
    distinct = distinct_shape(side, name)
    return tuple(axis for axis, size in enumerate(distinct, rank - len(distinct)) if size > 1)


def distinct_shape(side: Side, name: str) -> Shape:
    """A class token that is expanded to the batch has the size 1 there, as it has where it is broadcast."""
    shape = side.shape(name)
    if _REPEATING.isdisjoint(side.ops_before(name)):
        return shape
    addresses = AddressSpace(side).of(name)
    repeats = (addresses.min() >= 0 and not np.ptp(addresses, axis).any() for axis in range(len(shape)))
    return tuple(1 if repeated else size for size, repeated in zip(shape, repeats, strict=True))
