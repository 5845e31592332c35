"""The kinds of transform. A new one is one decorated class, whose annotations say what a recipe may write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar, dataclass_transform

from regraft.core.tensor import Tensor

Shape = tuple[int, ...]


class Transform(ABC):
    step: ClassVar[str]  # its name in a recipe

    @abstractmethod
    def apply_all(self, tensors: Sequence[Tensor]) -> list[Tensor]: ...

    @property
    def arguments(self) -> dict[str, object]:
        """Those that differ from their defaults."""
        return {name: value for name, value in vars(self).items() if value != getattr(type(self), name, ...)}


class Unary(Transform):
    """It acts on each tensor alone."""

    @abstractmethod
    def apply(self, tensor: Tensor) -> Tensor: ...

    def apply_all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.apply(tensor) for tensor in tensors]


class Join(Transform):
    """It makes one tensor of several."""

    @abstractmethod
    def apply(self, tensors: Sequence[Tensor]) -> Tensor: ...

    def apply_all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.apply(tensors)]


class Invertible(Unary):
    """If it computes new values, its inverse is exact only up to rounding."""

    @abstractmethod
    def inverse(self, shape: Shape) -> "Invertible": ...

    def result(self, shape: Shape) -> Shape:
        """The shape that it gives."""
        return shape


Steps = tuple[Transform, ...]
STEPS: dict[str, type[Transform]] = {}
_Kind = TypeVar("_Kind", bound=Transform)


@dataclass_transform(frozen_default=True)
def recipe_step(name: str) -> Callable[[type[_Kind]], type[_Kind]]:
    """Make the class a frozen dataclass, which recipes know by this name."""

    def register(kind: type[_Kind]) -> type[_Kind]:
        kind.step, STEPS[name] = name, kind
        return dataclass(frozen=True)(kind)

    return register


def applied(steps: Iterable[Transform], *tensors: Tensor) -> list[Tensor]:
    """What these steps, one after the other, make of these tensors."""
    results = list(tensors)
    for step in steps:
        results = step.apply_all(results)
    return results


def inverse(steps: Iterable[Invertible], shape: Shape) -> tuple[Invertible, ...]:
    """What undoes these steps, if the first is applied to a tensor of this shape."""
    back = []
    for step in steps:
        back.append(step.inverse(shape))
        shape = step.result(shape)
    return tuple(reversed(back))
