"""What can be done to a weight, as values.

A transform names a step of a recipe, and its fields are that step's parameters. One that loses nothing is `Invertible`:
given the shape that it is applied to, `inverse` is the transform that undoes it.

>>> inverse([Transpose((3, 2, 0, 1)), Reshape((8, -1))], (3, 3, 2, 8))
(Reshape(shape=(8, 2, 3, 3)), Transpose(axes=(2, 3, 1, 0)))
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Transform:
    @property
    def step(self) -> str:
        """Its name in a recipe."""
        return re.sub(r"\B(?=[A-Z])", "_", type(self).__name__).lower()


class Invertible(Transform, ABC):
    @abstractmethod
    def inverse(self, shape: Shape) -> "Invertible": ...

    def result(self, shape: Shape) -> Shape:
        """The shape that it gives."""
        return shape


def inverse(steps: Iterable[Invertible], shape: Shape) -> tuple[Invertible, ...]:
    """What undoes these steps, if the first is applied to a tensor of this shape."""
    back = []
    for step in steps:
        back.append(step.inverse(shape))
        shape = step.result(shape)
    return tuple(reversed(back))


def _inverted(order: Shape) -> Shape:
    return tuple(order.index(place) for place in range(len(order)))


@dataclass(frozen=True)
class Transpose(Invertible):
    axes: Shape

    def inverse(self, shape: Shape) -> "Transpose":
        return Transpose(_inverted(self.axes))

    def result(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Reshape(Invertible):
    """One size may be -1."""

    shape: Shape

    def inverse(self, shape: Shape) -> "Reshape":
        return Reshape(shape)

    def result(self, shape: Shape) -> Shape:
        return tuple(math.prod(shape) // -math.prod(self.shape) if size == -1 else size for size in self.shape)


@dataclass(frozen=True)
class Flip(Invertible):
    axes: Shape

    def inverse(self, shape: Shape) -> "Flip":
        return self


@dataclass(frozen=True)
class Reorder(Invertible):
    """Cut an axis into equal blocks, such as gates, and take them in this order."""

    blocks: Shape
    axis: int = 0

    def inverse(self, shape: Shape) -> "Reorder":
        return replace(self, blocks=_inverted(self.blocks))


@dataclass(frozen=True)
class Add(Invertible):
    """`start` and `stop` confine it to a range of the first axis. The inverse is exact only up to rounding."""

    value: float
    start: int | None = None
    stop: int | None = None

    def inverse(self, shape: Shape) -> "Add":
        return replace(self, value=-self.value)


@dataclass(frozen=True)
class Rearrange(Invertible):
    """By named axes, as in `h w c m -> (c m) 1 h w`. `sizes` has all but one name of each group on the left."""

    pattern: str
    sizes: tuple[tuple[str, int], ...] = ()

    def inverse(self, shape: Shape) -> "Rearrange":
        before, after = self.pattern.split(" -> ")
        sizes = self._sizes(shape)
        needed = tuple((name, sizes[name]) for group in _groups(after) for name in group[1:])
        return Rearrange(f"{after} -> {before}", needed)

    def result(self, shape: Shape) -> Shape:
        sizes = self._sizes(shape)
        return tuple(math.prod(sizes[name] for name in group) for group in _groups(self.pattern.split(" -> ")[1]))

    def _sizes(self, shape: Shape) -> dict[str, int]:
        sizes = {"1": 1, **dict(self.sizes)}
        for group, size in zip(_groups(self.pattern.split(" -> ")[0]), shape, strict=True):
            rest = size // math.prod(sizes.get(name, 1) for name in group)
            sizes |= {name: rest for name in group if name not in sizes}
        return sizes


def _groups(side: str) -> list[list[str]]:
    return [group.strip("()").split() for group in re.findall(r"\([^)]*\)|\S+", side)]


@dataclass(frozen=True)
class Slice(Transform):
    axis: int
    start: int = 0
    stop: int | None = None


@dataclass(frozen=True)
class Concat(Transform):
    axis: int


@dataclass(frozen=True)
class Sum(Transform):
    """Of several tensors."""


@dataclass(frozen=True)
class Ratio(Transform):
    """A running sum over its count."""


@dataclass(frozen=True)
class WeightNorm(Transform):
    """A weight, from its direction and its magnitude."""


@dataclass(frozen=True)
class Magnitude(Transform):
    """The Euclidean norm over these axes."""

    axes: Shape


@dataclass(frozen=True)
class Cast(Transform):
    dtype: str
