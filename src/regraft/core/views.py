"""Tensors that share memory once their file is loaded: tied weights, and PyTorch's views of one storage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from regraft.core.tensor import Tensor


class Place(NamedTuple):
    """Where a tensor's values lie. `storage` is any key that tells storages apart. The numbers count elements."""

    storage: object
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class View(Tensor):
    """Whatever is computed from a view is a plain tensor again."""

    place: Place

    @classmethod
    def at(cls, place: Place, tensor: Tensor) -> "View":
        return cls(tensor.shape, tensor.dtype, tensor.load, tensor.stream, place=place)

    @classmethod
    def whole(cls, storage: object, tensor: Tensor) -> "View":
        return cls.at(Place(storage, 0, c_strides(tensor.shape)), tensor)

    @property
    def end(self) -> int:
        """The position in the storage after its last element."""
        steps = zip(self.shape, self.place.strides, strict=True)
        return self.place.offset + 1 + sum((size - 1) * stride for size, stride in steps)

    @property
    def is_contiguous(self) -> bool:
        steps = zip(self.shape, self.place.strides, c_strides(self.shape), strict=True)
        return all(size == 1 or stride == packed for size, stride, packed in steps)


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(size or 1 for size in shape[axis + 1 :]) for axis in range(len(shape)))


def placed_like(old: Tensor, new: Tensor) -> Tensor:
    """`new` in the place of `old`. It must be `old` with each value changed in the same way, as by a cast."""
    return View.at(old.place, new) if isinstance(old, View) else new


def unshared(tensor: Tensor) -> Tensor:
    return Tensor(tensor.shape, tensor.dtype, tensor.load, tensor.stream) if isinstance(tensor, View) else tensor
