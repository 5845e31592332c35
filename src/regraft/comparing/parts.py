"""The parts of a joined tensor, such as a detector's boxes and scores. A large part hides a small one's errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regraft.comparing.traces import Trace
from regraft.comparing.wiring import MOVING
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError

_GAP = 16  # how much smaller than the rest a part must be, for the values alone to show it
_LEAST_VALUES = 4  # fewer neighbours may all be small by chance
_LEVELS = 3


@dataclass(frozen=True)
class Part:
    """`array[part.mask]` are the values that came from `tensor`."""

    tensor: str
    mask: Array


def joined_parts(trace: Trace, name: str) -> list[Part]:
    """What the graph concatenated to make a tensor, without constants. One that is not joined is its own only part."""
    tensors: list[str] = []
    try:
        numbers = _numbered(trace, name, tensors)
    except (KeyError, RegraftError):  # the trace holds only outputs, or a step cannot run alone
        tensors = []
    if len(tensors) < 2:
        return [Part(name, np.broadcast_to(True, np.shape(trace.value(name))))]
    parts = (Part(tensor, numbers == number) for number, tensor in enumerate(tensors))
    return [part for part in parts if part.tensor in trace.wiring.varying and part.mask.any()]


def is_joined(trace: Trace, name: str) -> bool:
    return trace.wiring.op(trace.wiring.root(name)) == "Concat"


def small_parts(array: Array) -> Iterator[Array]:
    """Masks of the rows, columns or channels that are far smaller than the others, and of those smaller again."""
    sizes = np.abs(np.where(np.isfinite(array), array, 0))
    for axis in (axis for axis, size in enumerate(array.shape) if size > 1 and array.size):
        others = tuple(each for each in range(array.ndim) if each != axis)
        scales = sizes.max(axis=others)
        small = scales > 0
        for _ in range(_LEVELS):
            small &= scales < scales[small].max(initial=0) / _GAP
            small = _in_runs(small, -(-_LEAST_VALUES * len(scales) // array.size))
            if small.any():
                yield np.broadcast_to(np.expand_dims(small.copy(), others), array.shape)


def _in_runs(flags: Array, length: int) -> Array:
    """Only those that are among `length` neighbours in a row."""
    if length > len(flags):
        return np.zeros_like(flags)
    window = np.ones(length, int)
    return np.convolve(np.convolve(flags, window, "valid") == length, window) > 0


def _numbered(trace: Trace, name: str, tensors: list[str]) -> Array:
    """For each value, the place in `tensors`, which this extends, of the tensor that it came from."""
    if not is_joined(trace, name):
        tensors.append(name)
        return np.full(np.shape(trace.value(name)), len(tensors) - 1, np.int32)
    step = trace.wiring.maker[name]
    if step.op == "Concat":
        return np.concatenate([_numbered(trace, each, tensors) for each in step.inputs], step.attrs["axis"])
    assert step.op in MOVING
    numbers = _numbered(trace, step.inputs[0], tensors)
    if step.op == "Transpose":
        return numbers.transpose(step.attrs.get("perm"))
    return numbers.reshape(trace.values[name].shape)
