"""What a rule can do to tensors. Each step checks shapes at once, and leaves the values for later.

A rule holds a list of tensors. Most steps act on each of them; those that join make them one, and `split`
makes one several. A new step is one decorated function: its annotations say what the recipe may write.
"""

import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from regraft.core.dtypes import Array, DType, dtype_name, dtype_named, is_float
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.recipe import arithmetic, axis_patterns

MAX_DEPTH = 1024
MAX_AXES = 32
MODES = ("average", "center")

Integers = tuple[int, ...]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kind:
    """`parameters` follow the tensor. The first of them may be written without its name."""

    function: Callable[..., Any]
    parameters: tuple[inspect.Parameter, ...]
    joins: bool


KINDS: dict[str, Kind] = {}


def step(name: str, *, joins: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KINDS[name] = Kind(function, tuple(inspect.signature(function).parameters.values())[1:], joins)
        return function

    return register


step("rearrange")(axis_patterns.rearrange)


@step("transpose")
def transpose(tensor: Tensor, axes: Integers) -> Tensor:
    order = [_axis(axis, tensor.ndim) for axis in axes] if len(axes) == tensor.ndim else None
    if order is None or len(set(order)) != tensor.ndim:
        raise RegraftError(f"this is no order of the {tensor.ndim} axes of {shape_text(tensor.shape)}")
    return tensor.transpose(order)


@step("reshape")
def reshape(tensor: Tensor, shape: Integers) -> Tensor:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple(tensor.size // known if size == -1 else size for size in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != tensor.size or len(shape) > MAX_AXES:
        raise RegraftError(f"{shape_text(tensor.shape)} has {tensor.size:,} values, and cannot take that shape")
    return tensor.reshape(shape)


@step("flip")
def flip(tensor: Tensor, axes: Integers) -> Tensor:
    reversed_axes = tuple(_axis(axis, tensor.ndim) for axis in axes)
    if len(set(reversed_axes)) < len(axes):
        raise RegraftError("an axis is named twice")
    return Tensor(tensor.shape, tensor.dtype, lambda: np.flip(tensor.numpy(), reversed_axes))


@step("slice")
def cut(tensor: Tensor, axis: int, start: int = 0, stop: int | None = None) -> Tensor:
    axis = _axis(axis, tensor.ndim)
    size = tensor.shape[axis]
    start, stop = (at + size if at < 0 else at for at in (start, size if stop is None else stop))
    if not 0 <= start < stop <= size:
        raise RegraftError(f"the range is empty, or outside axis {axis} of {shape_text(tensor.shape)}")
    index = (*[slice(None)] * axis, slice(start, stop))
    return Tensor(_resized(tensor.shape, axis, stop - start), tensor.dtype, lambda: tensor.numpy()[index])


@step("reorder")
def reorder(tensor: Tensor, blocks: Integers, axis: int = 0) -> Tensor:
    """Cut an axis into equal blocks, such as an LSTM's gates, and put them in another order."""
    if sorted(blocks) != list(range(len(blocks))):
        raise RegraftError(f"blocks must hold each of 0 to {len(blocks) - 1} once")
    axis = _axis(axis, tensor.ndim)
    _equal_parts(tensor, axis, len(blocks))

    def load() -> Array:
        pieces = np.split(tensor.numpy(), len(blocks), axis)
        return np.concatenate([pieces[block] for block in blocks], axis)

    return Tensor(tensor.shape, tensor.dtype, load)


@step("inflate")
def inflate(tensor: Tensor, depth: int, axis: int, mode: str = "average") -> Tensor:
    """A new axis, whose slices add up to the tensor."""
    if mode not in MODES:
        raise RegraftError(f"unknown mode {mode}", f"the modes are {' and '.join(MODES)}")
    if not 1 <= depth <= MAX_DEPTH:
        raise RegraftError(f"the depth must be from 1 to {MAX_DEPTH}, and is {depth}")
    axis = _axis(axis, tensor.ndim + 1)
    shape = (*tensor.shape[:axis], depth, *tensor.shape[axis:])
    if depth == 1:
        return tensor.reshape(shape)
    if mode == "average":
        share = divide(tensor, depth)  # Multiplying by 1 / depth would round differently.
        return Tensor(shape, tensor.dtype, lambda: np.broadcast_to(np.expand_dims(share.numpy(), axis), shape))

    def centred() -> Array:
        result = np.zeros(shape, tensor.dtype)
        np.moveaxis(result, axis, 0)[depth // 2] = tensor.numpy()
        return result

    return Tensor(shape, tensor.dtype, centred)


@step("scale")
def scale(tensor: Tensor, by: float) -> Tensor:
    return arithmetic.calculate(tensor, operator.mul, by)


@step("divide")
def divide(tensor: Tensor, by: float) -> Tensor:
    if by == 0:
        raise RegraftError("division by zero")
    return arithmetic.calculate(tensor, operator.truediv, by)


@step("add")
def add(tensor: Tensor, value: float, start: int | None = None, stop: int | None = None) -> Tensor:
    """`start` and `stop` confine it to a range of the first axis, such as an LSTM's forget gate."""
    if start is None and stop is None:
        return arithmetic.calculate(tensor, operator.add, value)
    changed = add(cut(tensor, 0, start or 0, stop), value)

    def load() -> Array:
        result = tensor.numpy().copy()
        result[start:stop] = changed.numpy()
        return result

    return Tensor(tensor.shape, tensor.dtype, load)


@step("cast")
def cast(tensor: Tensor, dtype: str) -> Tensor:
    return arithmetic.cast(tensor, dtype_named(dtype))


@step("split")
def split(tensor: Tensor, axis: int, sizes: Integers | None = None, parts: int = 1) -> list[Tensor]:
    """Without `sizes`, into `parts` equal ones: as many as the rule has targets, unless the recipe says."""
    axis = _axis(axis, tensor.ndim)
    sizes = sizes or (_equal_parts(tensor, axis, parts),) * parts
    if len(sizes) < 2:
        raise RegraftError("that is only one part", "give a name in `to` for each part")
    if min(sizes) < 1 or sum(sizes) != tensor.shape[axis]:
        raise RegraftError(f"the sizes do not add up to axis {axis} of {shape_text(tensor.shape)}")
    return [cut(tensor, axis, start, stop) for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@step("concat", joins=True)
def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    first = tensors[0]
    axis = _axis(axis, first.ndim)
    _need_alike(tensors, axis)
    shape = _resized(first.shape, axis, sum(tensor.shape[axis] for tensor in tensors))

    def stream() -> Iterator[Array]:
        for tensor in tensors:
            yield from tensor.chunks()

    def load() -> Array:
        return np.concatenate([tensor.numpy() for tensor in tensors], axis)

    return Tensor(shape, first.dtype, load, None if axis else stream)


@step("stack", joins=True)
def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    _need_alike(tensors)
    axis = _axis(axis, tensors[0].ndim + 1)
    return concat([tensor.reshape((*tensor.shape[:axis], 1, *tensor.shape[axis:])) for tensor in tensors], axis)


@step("sum", joins=True)
def total(tensors: Sequence[Tensor]) -> Tensor:
    _need_alike(tensors)
    return arithmetic.total(tensors)


@step("ratio", joins=True)
def ratio(tensors: Sequence[Tensor]) -> Tensor:
    """A running sum over its count, as Caffe's BatchNorm stores its statistics. A count of 0 gives zeros."""
    if len(tensors) != 2 or tensors[1].size != 1 or tensors[1].dtype.kind in "Oc":
        raise RegraftError("it takes two tensors, of which the second is a single number")
    sums, count = tensors

    def stream() -> Iterator[Array]:
        by = float(count.numpy().item())
        return (divide(sums, by) if by else sums.map(np.zeros_like)).chunks()

    return Tensor(sums.shape, divide(sums, 1).dtype, stream=stream)


@step("magnitude")
def magnitude(tensor: Tensor, axes: Integers) -> Tensor:
    """The Euclidean norm over these axes, which keep a size of 1."""
    summed = tuple({_axis(axis, tensor.ndim) for axis in axes})
    shape = tuple(1 if axis in summed else size for axis, size in enumerate(tensor.shape))
    wide = Tensor(shape, np.dtype(np.float64), lambda: _lengths(tensor.numpy().astype(np.float64), summed))
    return arithmetic.cast(wide, _real(tensor))


@step("weight_norm", joins=True)
def weight_norm(tensors: Sequence[Tensor]) -> Tensor:
    """A direction, scaled to a magnitude along the axes on which that has a size of 1."""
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

    _real(lengths)
    return arithmetic.cast(Tensor(direction.shape, np.dtype(np.float64), load), _real(direction))


def _lengths(values: Array, axes: Integers) -> Array:
    return np.asarray(np.sqrt(np.square(values).sum(axes, keepdims=True)))


def _real(tensor: Tensor) -> DType:
    if not is_float(tensor.dtype):
        raise RegraftError(f"the tensor holds {dtype_name(tensor.dtype)}, not floats", 'put cast = "float32" first')
    return tensor.dtype


def _axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise RegraftError(f"there is no axis {axis} among {ndim}")
    return axis % ndim


def _resized(shape: Integers, axis: int, size: int) -> Integers:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _equal_parts(tensor: Tensor, axis: int, parts: int) -> int:
    if not 1 <= parts <= tensor.shape[axis] or tensor.shape[axis] % parts:
        raise RegraftError(f"axis {axis} of {shape_text(tensor.shape)} does not divide into {parts} equal parts")
    return tensor.shape[axis] // parts


def _need_alike(tensors: Sequence[Tensor], but: int | None = None) -> None:
    kinds = {(t.ndim, t.dtype, t.shape if but is None else _resized(t.shape, but, 0)) for t in tensors}
    if len(kinds) > 1:
        found = ", ".join(f"{dtype_name(tensor.dtype)} {shape_text(tensor.shape)}" for tensor in tensors)
        raise RegraftError(f"the tensors do not fit together: {found}")
