"""Casts, scaling and sums that lose no value unseen. They work a chunk at a time.

Rounding is what a narrower float is for. These are refusals: a finite value that would become infinite, an infinity or
a NaN that would not stay one, a tensor that would become all zeros, and an integer that would change. Values are read
while the output is written, so that is when the refusal comes.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, dtype_name, is_float
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor

_WIDER = "use a wider type, such as bfloat16"


class Overflow(RegraftError):
    """Raised while values are read. `located` can add the tensor's name."""


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    if dtype == tensor.dtype:
        return tensor
    if STRING in (dtype, tensor.dtype) or (tensor.dtype.kind == "c" and dtype.kind != "c"):
        raise RegraftError(f"{dtype_name(tensor.dtype)} cannot be cast to {dtype_name(dtype)}")
    return _rounded(tensor, dtype, lambda wide: wide)


def calculate(tensor: Tensor, operation: Callable[[Array, float], Array], operand: float) -> Tensor:
    """In the tensor's own precision, as its framework would, but in no less than float32."""
    check_floats(tensor, or_complex=True)
    return _rounded(tensor, tensor.dtype, lambda wide: operation(wide, operand))


def total(tensors: Sequence[Tensor]) -> Tensor:
    first = tensors[0]
    check_floats(first, or_complex=True)

    def load() -> Array:
        with np.errstate(all="ignore"):
            arrays = [_widened(tensor.numpy()) for tensor in tensors]
            largest = functools.reduce(np.maximum, map(np.abs, arrays))
            return _narrowed(np.asarray(functools.reduce(np.add, arrays)), first.dtype, np.asarray(largest))

    return Tensor(first.shape, first.dtype, load)


def _rounded(tensor: Tensor, dtype: DType, operation: Callable[[Array], Array]) -> Tensor:
    """The results of `operation` on each widened chunk, rounded to `dtype`."""

    def stream() -> Iterator[Array]:
        had_values = has_values = False
        for chunk in tensor.chunks():
            wide = _widened(chunk)
            with np.errstate(all="ignore"):
                exact = operation(wide)
            result = _narrowed(exact, dtype, wide)
            if not has_values:
                had_values, has_values = had_values or bool(exact.any()), bool(_widened(result).any())
            yield result
        if had_values and not has_values:
            raise Overflow(f"all of its values would become zero in {dtype.name}", _WIDER)

    return Tensor(tensor.shape, dtype, stream=stream)


def check_floats(tensor: Tensor, or_complex: bool = False) -> None:
    if not is_float(tensor.dtype) and not (or_complex and tensor.dtype.kind == "c"):
        raise RegraftError(f"the tensor holds {dtype_name(tensor.dtype)}, not floats", 'put cast = "float32" first')


def _widened(values: Array) -> Array:
    return values.astype(np.float32) if is_float(values.dtype) and values.itemsize < 4 else values


def _narrowed(values: Array, dtype: DType, before: Array) -> Array:
    """`before` are the values that these were computed from."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype, copy=False)
        if is_float(dtype) or dtype.kind == "c":
            finite = np.isfinite(result)
            if finite.all() and dtype.itemsize > 1:
                return result
            lost = np.isfinite(before) & ~finite | np.isinf(values) & np.isnan(result) | _saturated(values, dtype)
        else:
            lost = (result.astype(values.dtype) != values) | ((result.astype(np.float64) < 0) != (values < 0))
    if lost.any():
        value = before[lost].flat[0]
        if is_float(dtype) or dtype.kind == "c":
            raise Overflow(f"the value {value:.6g} overflows {dtype.name}", _WIDER)
        raise Overflow(f"{dtype.name} cannot hold the value {value}")
    return result


def _saturated(values: Array, dtype: DType) -> Array:
    """The floats of 4 and 6 bits have neither infinity nor NaN: what is too large becomes their largest value."""
    largest = np.float32(np.array(np.inf).astype(dtype).real)
    return np.asarray(np.isfinite(largest) & ~(np.abs(values) <= largest * 1.125))
