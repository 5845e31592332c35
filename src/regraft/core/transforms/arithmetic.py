"""Transforms that compute new values."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from regraft.core.dtypes import Array, dtype_named
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.transforms import rounding
from regraft.core.transforms.base import Invertible, Join, Shape, Unary, recipe_step
from regraft.core.transforms.layout import Slice, check_alike, checked_axis

MAX_DEPTH = 1024
INFLATION_MODES = ("average", "center")


@recipe_step("scale")
class Scale(Invertible):
    by: float

    def apply(self, tensor: Tensor) -> Tensor:
        return rounding.calculate(tensor, operator.mul, self.by)

    def inverse(self, shape: Shape) -> "Divide":
        return Divide(self.by)


@recipe_step("divide")
class Divide(Invertible):
    by: float

    def apply(self, tensor: Tensor) -> Tensor:
        if self.by == 0:
            raise RegraftError("division by zero")
        return rounding.calculate(tensor, operator.truediv, self.by)

    def inverse(self, shape: Shape) -> Scale:
        return Scale(self.by)


@recipe_step("add")
class Add(Invertible):
    """`start` and `stop` confine it to a range of the first axis, such as an LSTM's forget gate."""

    value: float
    start: int | None = None
    stop: int | None = None

    def apply(self, tensor: Tensor) -> Tensor:
        if self.start is None and self.stop is None:
            return rounding.calculate(tensor, operator.add, self.value)
        changed = Add(self.value).apply(Slice(0, self.start or 0, self.stop).apply(tensor))

        def load() -> Array:
            result = tensor.numpy().copy()
            result[self.start : self.stop] = changed.numpy()
            return result

        return Tensor(tensor.shape, tensor.dtype, load)

    def inverse(self, shape: Shape) -> "Add":
        return replace(self, value=-self.value)


@recipe_step("cast")
class Cast(Unary):
    dtype: str

    def apply(self, tensor: Tensor) -> Tensor:
        return rounding.cast(tensor, dtype_named(self.dtype))


@recipe_step("inflate")
class Inflate(Unary):
    """A new axis, whose slices add up to the tensor."""

    depth: int
    axis: int
    mode: str = "average"

    def apply(self, tensor: Tensor) -> Tensor:
        if self.mode not in INFLATION_MODES:
            raise RegraftError(f"unknown mode {self.mode}", f"the modes are {' and '.join(INFLATION_MODES)}")
        if not 1 <= self.depth <= MAX_DEPTH:
            raise RegraftError(f"the depth must be from 1 to {MAX_DEPTH}, and is {self.depth}")
        axis = checked_axis(self.axis, tensor.ndim + 1)
        shape = (*tensor.shape[:axis], self.depth, *tensor.shape[axis:])
        if self.depth == 1:
            return tensor.reshape(shape)
        if self.mode == "average":
            share = Divide(self.depth).apply(tensor)  # Multiplying by 1 / depth would round differently.
            return Tensor(shape, tensor.dtype, lambda: np.broadcast_to(np.expand_dims(share.numpy(), axis), shape))

        def centred() -> Array:
            result = np.zeros(shape, tensor.dtype)
            np.moveaxis(result, axis, 0)[self.depth // 2] = tensor.numpy()
            return result

        return Tensor(shape, tensor.dtype, centred)


@recipe_step("sum")
class Sum(Join):
    def apply(self, tensors: Sequence[Tensor]) -> Tensor:
        check_alike(tensors)
        return rounding.total(tensors)


@recipe_step("ratio")
class Ratio(Join):
    """A running sum over its count, as Caffe's BatchNorm stores its statistics. A count of 0 gives zeros."""

    def apply(self, tensors: Sequence[Tensor]) -> Tensor:
        if len(tensors) != 2 or tensors[1].size != 1 or tensors[1].dtype.kind in "Oc":
            raise RegraftError("it takes two tensors, of which the second is a single number")
        sums, count = tensors

        def stream() -> Iterator[Array]:
            by = float(count.numpy().item())
            return (Divide(by).apply(sums) if by else sums.map(np.zeros_like)).chunks()

        return Tensor(sums.shape, Divide(1).apply(sums).dtype, stream=stream)


@recipe_step("magnitude")
class Magnitude(Unary):
    """The Euclidean norm over these axes, which keep a size of 1."""

    axes: Shape

    def apply(self, tensor: Tensor) -> Tensor:
        summed = tuple({checked_axis(axis, tensor.ndim) for axis in self.axes})
        rounding.check_floats(tensor)
        shape = tuple(1 if axis in summed else size for axis, size in enumerate(tensor.shape))
        wide = Tensor(shape, np.dtype(np.float64), lambda: _lengths(tensor.numpy().astype(np.float64), summed))
        return rounding.cast(wide, tensor.dtype)


@recipe_step("weight_norm")
class WeightNorm(Join):
    """A direction, scaled to a magnitude along the axes on which that has a size of 1."""

    def apply(self, tensors: Sequence[Tensor]) -> Tensor:
        direction, lengths = tensors[0], tensors[-1]
        sizes = lengths.shape or (1,) * direction.ndim
        fits = len(sizes) == direction.ndim and all(a in (1, b) for a, b in zip(sizes, direction.shape, strict=True))
        if len(tensors) != 2 or not fits:
            raise RegraftError("it takes a direction, and a magnitude whose sizes are the direction's or 1")
        summed = tuple(axis for axis, size in enumerate(sizes) if size == 1)

        def load() -> Array:
            values = direction.numpy().astype(np.float64)
            with np.errstate(all="ignore"):  # A direction of zeros gives NaN, as it does in PyTorch.
                return values * (lengths.numpy().astype(np.float64) / _lengths(values, summed))

        rounding.check_floats(lengths)
        rounding.check_floats(direction)
        return rounding.cast(Tensor(direction.shape, np.dtype(np.float64), load), direction.dtype)


def _lengths(values: Array, axes: Shape) -> Array:
    return np.asarray(np.sqrt(np.square(values).sum(axes, keepdims=True)))
