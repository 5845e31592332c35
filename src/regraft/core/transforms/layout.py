"""Transforms that move values, and change none."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from regraft.core.dtypes import Array, dtype_name
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.core.transforms.base import Invertible, Join, Shape, Transform, Unary, recipe_step

MAX_AXES = 32
MAX_PADDING = 1 << 30


@recipe_step("transpose")
class Transpose(Invertible):
    axes: Shape

    def apply(self, tensor: Tensor) -> Tensor:
        return tensor.transpose(self._order(tensor.shape))

    def inverse(self, shape: Shape) -> "Transpose":
        return Transpose(_inverted(self._order(shape)))

    def result(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self._order(shape))

    def _order(self, shape: Shape) -> list[int]:
        order = [checked_axis(axis, len(shape)) for axis in self.axes] if len(self.axes) == len(shape) else None
        if order is None or len(set(order)) != len(shape):
            raise RegraftError(f"this is no order of the {len(shape)} axes of {shape_text(shape)}")
        return order


@recipe_step("reshape")
class Reshape(Invertible):
    shape: Shape  # One size may be -1.

    def apply(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(self.result(tensor.shape))

    def inverse(self, shape: Shape) -> "Reshape":
        return Reshape(shape)

    def result(self, shape: Shape) -> Shape:
        new, count = self.shape, math.prod(shape)
        known = math.prod(size for size in new if size != -1)
        if new.count(-1) == 1 and known > 0:
            new = tuple(count // known if size == -1 else size for size in new)
        if min(new, default=0) < 0 or math.prod(new) != count or len(new) > MAX_AXES:
            raise RegraftError(f"{shape_text(shape)} has {count:,} values, and cannot take that shape")
        return new


@recipe_step("flip")
class Flip(Invertible):
    axes: Shape

    def apply(self, tensor: Tensor) -> Tensor:
        axes = tuple(checked_axis(axis, tensor.ndim) for axis in self.axes)
        if len(set(axes)) < len(axes):
            raise RegraftError("an axis is named twice")
        return Tensor(tensor.shape, tensor.dtype, lambda: np.flip(tensor.numpy(), axes))

    def inverse(self, shape: Shape) -> "Flip":
        return self


@recipe_step("reorder")
class Reorder(Invertible):
    """Cut an axis into equal blocks, such as an LSTM's gates, and take them in this order."""

    blocks: Shape
    axis: int = 0

    def apply(self, tensor: Tensor) -> Tensor:
        count = len(self.blocks)
        if sorted(self.blocks) != list(range(count)):
            raise RegraftError(f"blocks must hold each of 0 to {count - 1} once")
        axis = checked_axis(self.axis, tensor.ndim)
        _equal_parts(tensor, axis, count)

        def load() -> Array:
            pieces = np.split(tensor.numpy(), count, axis)
            return np.concatenate([pieces[block] for block in self.blocks], axis)

        return Tensor(tensor.shape, tensor.dtype, load)

    def inverse(self, shape: Shape) -> "Reorder":
        return replace(self, blocks=_inverted(self.blocks))


@recipe_step("slice")
class Slice(Unary):
    axis: int
    start: int = 0
    stop: int | None = None

    def apply(self, tensor: Tensor) -> Tensor:
        axis = checked_axis(self.axis, tensor.ndim)
        size = tensor.shape[axis]
        start, stop = (at + size if at < 0 else at for at in (self.start, size if self.stop is None else self.stop))
        if not 0 <= start < stop <= size:
            raise RegraftError(f"the range is empty, or outside axis {axis} of {shape_text(tensor.shape)}")
        index = (*[slice(None)] * axis, slice(start, stop))
        return Tensor(_resized(tensor.shape, axis, stop - start), tensor.dtype, lambda: tensor.numpy()[index])


@recipe_step("pad")
class Pad(Unary):
    """With zeros, as for a vocabulary that is rounded up."""

    axis: int
    before: int = 0
    after: int = 0

    def apply(self, tensor: Tensor) -> Tensor:
        axis = checked_axis(self.axis, tensor.ndim)
        if min(self.before, self.after) < 0:
            raise RegraftError("the padding cannot be negative", "try `slice`")
        size = self.before + tensor.shape[axis] + self.after
        shape = _resized(tensor.shape, axis, size)
        if math.prod(shape) > tensor.size + MAX_PADDING:
            raise RegraftError(f"{shape_text(shape)} would have more than {MAX_PADDING:,} values of padding")

        def load() -> Array:
            result = np.zeros(shape, tensor.dtype)
            np.moveaxis(result, axis, 0)[self.before : size - self.after] = np.moveaxis(tensor.numpy(), axis, 0)
            return result

        return Tensor(shape, tensor.dtype, load)


@recipe_step("split")
class Split(Transform):
    """Without `sizes`, into `parts` equal ones: as many as the rule has targets, unless the recipe says."""

    axis: int
    sizes: Shape | None = None
    parts: int = 1

    def apply_all(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [part.apply(tensor) for tensor in tensors for part in self._slices(tensor)]

    def _slices(self, tensor: Tensor) -> list[Slice]:
        axis = checked_axis(self.axis, tensor.ndim)
        sizes = self.sizes or (_equal_parts(tensor, axis, self.parts),) * self.parts
        if len(sizes) < 2:
            raise RegraftError("that is only one part", "give a name in `to` for each part")
        if min(sizes) < 1 or sum(sizes) != tensor.shape[axis]:
            raise RegraftError(f"the sizes do not add up to axis {axis} of {shape_text(tensor.shape)}")
        ends = itertools.accumulate(sizes, initial=0)
        return [Slice(axis, start, stop) for start, stop in itertools.pairwise(ends)]


@recipe_step("concat")
class Concat(Join):
    axis: int

    def apply(self, tensors: Sequence[Tensor]) -> Tensor:
        first = tensors[0]
        axis = checked_axis(self.axis, first.ndim)
        check_alike(tensors, axis)
        shape = _resized(first.shape, axis, sum(tensor.shape[axis] for tensor in tensors))

        def stream() -> Iterator[Array]:
            for tensor in tensors:
                yield from tensor.chunks()

        def load() -> Array:
            return np.concatenate([tensor.numpy() for tensor in tensors], axis)

        return Tensor(shape, first.dtype, load, None if axis else stream)


@recipe_step("stack")
class Stack(Join):
    axis: int

    def apply(self, tensors: Sequence[Tensor]) -> Tensor:
        check_alike(tensors)
        shape, axis = tensors[0].shape, checked_axis(self.axis, tensors[0].ndim + 1)
        return Concat(axis).apply([tensor.reshape((*shape[:axis], 1, *shape[axis:])) for tensor in tensors])


def _inverted(order: Sequence[int]) -> Shape:
    return tuple(order.index(place) for place in range(len(order)))


def _equal_parts(tensor: Tensor, axis: int, parts: int) -> int:
    if not 1 <= parts <= tensor.shape[axis] or tensor.shape[axis] % parts:
        raise RegraftError(f"axis {axis} of {shape_text(tensor.shape)} does not divide into {parts} equal parts")
    return tensor.shape[axis] // parts


def checked_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise RegraftError(f"there is no axis {axis} among {ndim}")
    return axis % ndim


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def check_alike(tensors: Sequence[Tensor], but: int | None = None) -> None:
    """They must have one dtype, and one size along every axis `but` that one."""
    kinds = {(t.ndim, t.dtype, t.shape if but is None else _resized(t.shape, but, 0)) for t in tensors}
    if len(kinds) > 1:
        found = ", ".join(f"{dtype_name(tensor.dtype)} {shape_text(tensor.shape)}" for tensor in tensors)
        raise RegraftError(f"the tensors do not fit together: {found}")
