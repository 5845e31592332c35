"""The parts of a joined tensor, such as a detector's boxes and scores. A large part hides a small one's errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import MOVING
from regraft.runtime.tracing.trace import Trace

_GAP = 16  # how much smaller than the rest a part must be, for the values alone to show it
_LEAST_VALUES = 4  # fewer neighbours may all be small by chance
_LEVELS = 3


@dataclass(frozen=True)
class OutputPart:
    """`array[part.mask]` are the values that came from `tensor`. An `activation` may have followed the join."""

    tensor: str
    mask: Array
    activation: str = ""


def joined_parts(trace: Trace, name: str, through: frozenset[str] = MOVING) -> list[OutputPart]:
    """What the graph concatenated to make a tensor, without constants. One that is not joined is its own only part.

    The join is sought `through` these ops, which move values or change each by itself.
    """
    try:
        numbers, found = _numbered(trace, name, through)
    except (KeyError, RegraftError):  # the trace holds only outputs, or a step cannot run alone
        found = []
    if len(found) < 2:
        return [OutputPart(name, np.broadcast_to(True, np.shape(trace.value(name))))]
    parts = (OutputPart(tensor, numbers == number, last) for number, (tensor, last) in enumerate(found))
    return [part for part in parts if part.tensor in trace.graph.varying and part.mask.any()]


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


def _numbered(trace: Trace, name: str, through: frozenset[str], last: str = "") -> tuple[Array, list[tuple[str, str]]]:
    """For each value, the number of its part; and for each part, its tensor and the `last` activation after that."""
    if trace.graph.op(list(trace.graph.earlier(name, through))[-1]) != "Concat":
        return np.zeros(np.shape(trace.value(name)), np.int32), [(name, last)]
    step = trace.graph.maker[name]
    if step.op == "Concat":
        pieces, found = [], list[tuple[str, str]]()
        for numbers, own in (_numbered(trace, each, through, last) for each in step.inputs):
            pieces.append(numbers + len(found))
            found += own
        return np.concatenate(pieces, step.attrs["axis"]), found
    numbers, found = _numbered(trace, step.inputs[0], through, last or ("" if step.op in MOVING else step.op))
    if step.op == "Transpose":
        return numbers.transpose(step.attrs.get("perm")), found
    return numbers.reshape(trace.values[name].shape), found
