"""Which input of the source goes to which of the port, and in what layout."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.comparing.axis_orders import Sizes, channel_moves, inverse
from regraft.core.dtypes import Array, dtype_name
from regraft.core.errors import RegraftError
from regraft.core.request import Shape, TensorSpec
from regraft.core.text import shape_text
from regraft.runtime import feeds

_MOST_BINDINGS = 6
_MOST_REORDERED = 5  # more inputs than this go by name, or else in order


@dataclass(frozen=True)
class Link:
    """The source's input `name` becomes the port's by a transposition to `axes`, or else by a reshape to `shape`."""

    name: str
    axes: Sizes | None = None
    shape: Shape | None = None

    @property
    def moves(self) -> bool:
        return self.axes is not None and self.axes != tuple(sorted(self.axes))

    @property
    def exchanges_batch(self) -> bool:
        """Whether time takes the place of the batch."""
        return self.axes is not None and self.axes[:1] == (1,)

    def __call__(self, array: Array) -> Array:
        if self.shape is not None:
            return array.reshape([-1 if size is None else size for size in self.shape])
        return array if self.axes is None else np.asarray(array.transpose(self.axes), order="C")


Binding = dict[str, Link]  # by the port's names


def bindings(
    ours: Mapping[str, TensorSpec], theirs: Mapping[str, TensorSpec], spare: Sequence[str] = ()
) -> list[Binding]:
    """The likeliest first. Each of the source's inputs needs a counterpart, unless it is `spare`. Shared names bind."""
    orders = [tuple(theirs)] if theirs.keys() <= ours.keys() else []
    if len(ours) <= _MOST_REORDERED:
        orders += itertools.permutations(ours, len(theirs))
    elif len(ours) == len(theirs):
        orders.append(tuple(ours))
    found: list[Binding] = []
    for order in dict.fromkeys(orders):
        bound = all(name == other for name, other in zip(order, theirs, strict=True) if name in theirs or other in ours)
        if bound and all(name in order or name in spare for name in ours):
            choices = [links(name, ours[name], spec) for name, spec in zip(order, theirs.values(), strict=True)]
            combined = itertools.islice(itertools.product(*choices), _MOST_BINDINGS)
            found += [dict(zip(theirs, each, strict=True)) for each in combined]
    return found[:_MOST_BINDINGS]


def mismatch(ours: Mapping[str, TensorSpec], theirs: Mapping[str, TensorSpec]) -> RegraftError:
    def listed(specs: Mapping[str, TensorSpec]) -> str:
        types = {name: f" {dtype_name(spec.dtype)}" if spec.dtype else "" for name, spec in specs.items()}
        return ", ".join(f"{name} {shape_text(spec.shape)}{types[name]}" for name, spec in specs.items()) or "nothing"

    return RegraftError(
        "the inputs of the source and of the port cannot be reconciled",
        f"the source takes {listed(ours)}",
        f"the port takes {listed(theirs)}",
        "resize the source's with --shape NAME=SIZES, or fix one that the port lacks with --pin NAME=VALUE",
    )


def links(name: str, ours: TensorSpec, theirs: TensorSpec) -> list[Link]:
    """The layouts under which two inputs fit, that with the most sizes in common first."""
    if ours.shape is None or theirs.shape is None:
        rank = len(theirs.shape or ours.shape or ())
        return [Link(name, axes) for axes in _layouts(rank, ours.shape)] if rank else [Link(name)]
    shape, other = ours.shape, theirs.shape
    if len(shape) != len(other):
        static = None not in (*shape[1:], *other[1:])
        same = static and math.prod(size or 1 for size in shape) == math.prod(size or 1 for size in other)
        return [Link(name, shape=other)] if same else []
    return [Link(name, axes) for axes in _transpositions(shape, other)]


def _transpositions(shape: Shape, other: Shape) -> list[Sizes]:
    pairs = {
        axes: [(shape[axis], size) for axis, size in zip(axes, other, strict=True)] for axes in _layouts(len(shape))
    }
    fitting = [axes for axes, sizes in pairs.items() if all(a == b or None in (a, b) for a, b in sizes)]
    if shape == other:  # then a dynamic batch is not a size in disguise
        fitting = [axes for axes in fitting if all(a == b for a, b in pairs[axes])]
    return sorted(fitting, key=lambda axes: -sum(a == b for a, b in pairs[axes] if a))


def shapes_across(
    ours: Mapping[str, TensorSpec], theirs: Mapping[str, TensorSpec], binding: Binding
) -> dict[str, Shape | None]:
    """The source's shapes, with the sizes that it leaves dynamic taken from the port."""
    shapes = {name: spec.shape for name, spec in ours.items()}
    for other, link in binding.items():
        shape, theirs_shape = shapes[link.name], theirs[other].shape
        if theirs_shape is not None and link.shape is None:
            sizes = [theirs_shape[axis] for axis in inverse(link.axes or ())]
            shapes[link.name] = tuple(a or b for a, b in zip(shape or sizes, sizes, strict=True))
        elif link.shape is not None and shape and shape[0] is None and None not in link.shape:
            shapes[link.name] = (1, *shape[1:])
    return shapes


def carry(binding: Binding, arrays: Mapping[str, Array], theirs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    return {other: feeds.cast(other, link(arrays[link.name]), theirs[other]) for other, link in binding.items()}


def moves(binding: Binding) -> bool:
    return any(link.moves for link in binding.values())


def told(binding: Binding) -> str:
    """What is done to the inputs on their way to the port, to follow the words on them."""
    words = ""
    for other, link in binding.items():
        if link.moves:
            words += f"; {link.name} is transposed by {link.axes} for the port"
        elif len(binding) > 1 and other != link.name:
            words += f"; {link.name} is the port's {other}"
    return words


def _layouts(rank: int, shape: Shape | None = None) -> list[Sizes]:
    """As it is, channels moved, and time before batch. Given the `shape` of channels-last images, they move first."""
    same = tuple(range(rank))
    layouts = [same, *channel_moves(rank), *([(1, 0, *same[2:])] if rank in (2, 3) else [])]
    if shape is not None and rank > 3 and shape[-1] in (1, 3, 4):
        layouts[:2] = layouts[1::-1]
    return layouts
