"""Give each value of a network's weights a number, and find which number lies at each place of a fixed tensor.

Whatever slices, joins and transposes a weight on its way to its op then moves those numbers too. Arithmetic that a
recipe can repeat, or undo, belongs to the `Leaf` that is numbered.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.transforms import (
    Add,
    Divide,
    Flip,
    Only,
    Rearrange,
    Reorder,
    Reshape,
    Scale,
    Shape,
    Slice,
    Steps,
    Transpose,
    WeightNorm,
    applied,
)
from regraft.porting.side import MOVES, Side, moved
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import Step

ZERO, UNKNOWN = -1, -2  # in place of an address: the value 0, and a value that no weight gives
_MOVING_STEPS = (Flip, Rearrange, Reorder, Reshape, Slice, Transpose)
_CLOSE = 1e-2  # for telling a weight norm from another function, in any precision


@dataclass(frozen=True)
class Leaf:
    """What these steps make of these tensors of the file."""

    sources: tuple[str, ...]
    steps: Steps
    shape: Shape

    def then(self, steps: Steps) -> "Leaf":
        return Leaf(self.sources, (*self.steps, *steps), self.shape)


class AddressSpace:
    """Leaves get their addresses as they are met."""

    def __init__(self, side: Side) -> None:
        self._side, self._end = side, 0
        self._leaves: dict[Leaf, int] = {}  # with their first addresses
        self._order: list[Leaf] = []
        self._starts: list[int] = []

    def of(self, name: str) -> Array:
        return follow(self._side, name, self.addresses)

    def addresses(self, leaf: Leaf) -> Array:
        size = math.prod(leaf.shape)
        if leaf not in self._leaves:
            self._leaves[leaf] = self._end
            self._starts.append(self._end)
            self._order.append(leaf)
            self._end += size
        start = self._leaves[leaf]
        return np.arange(start, start + size, dtype=np.int32 if self._end < 1 << 31 else np.int64).reshape(leaf.shape)

    def leaf_at(self, address: int) -> tuple[Leaf, int]:
        """With its first address."""
        at = bisect.bisect_right(self._starts, address) - 1
        return self._order[at], self._starts[at]

    def numbers(self, addresses: Array) -> Array:
        """Of the leaves that hold them, or else -1."""
        return np.searchsorted(self._starts, addresses, side="right") - 1


def follow(side: Side, name: str, array_of: Callable[[Leaf], Array], after: Steps = ()) -> Array:
    """The fixed tensor `name`, if each leaf held `array_of` it. `after` is the arithmetic that is still to come.

    A function that is not understood, such as a standardisation, counts as none: the other network must apply it too.
    """
    if not side.weights_in(name):
        return np.where(np.asarray(side.value(name)) == 0, np.int32(ZERO), np.int32(UNKNOWN))
    if name in side.origins:
        leaf, moves = _stored_leaf(side, name)
        return applied(moves, Tensor.of(array_of(leaf.then(after))))[0].numpy()
    step = side.graph.maker[name]
    if step.op in MOVES or step.op == "Pad":
        carried = len(step.inputs) if step.op == "Concat" else 1
        arrays = step.operands(side.value, {x: follow(side, x, array_of, after) for x in step.inputs[:carried]})
        return _padded(arrays) if step.op == "Pad" else moved(step, arrays)[step.outputs.index(name)]
    if found := _scalar_arithmetic(side, step):
        operand, steps = found
        return np.broadcast_to(follow(side, operand, array_of, (*steps, *after)), side.shape(name))
    if normed := _weight_norm(side, name):
        return array_of(normed.then(after))
    for operand in step.inputs:
        if side.weights_in(operand) and side.shape(operand) == side.shape(name) and step.op not in ("Gemm", "MatMul"):
            return follow(side, operand, array_of)
    return np.full(side.shape(name), UNKNOWN, np.int32)


def _stored_leaf(side: Side, name: str) -> tuple[Leaf, Steps]:
    """A weight's leaf, and the steps that have moved its values since."""
    origin = side.origins[name]
    count = max((at + 1 for at, step in enumerate(origin.steps) if not isinstance(step, _MOVING_STEPS)), default=0)
    if any(isinstance(step, _MOVING_STEPS) for step in origin.steps[:count]):
        return Leaf(origin.names, origin.steps, side.shape(name)), ()
    return Leaf(origin.names, origin.steps[:count], origin.shape), origin.steps[count:]


def _padded(operands: Sequence[Array | None]) -> Array:
    array, pads, value, axes = (*operands, None, None)[:4]
    assert array is not None and pads is not None
    widths = np.zeros((array.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    kept = array[tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths)]
    return np.pad(kept, widths.clip(0), constant_values=ZERO if value is None or not value.any() else UNKNOWN)


def _scalar_arithmetic(side: Side, step: Step) -> tuple[str, Steps] | None:
    """The operand with the weights, and what is done to it."""
    if step.op == "Neg":
        return step.inputs[0], (Scale(-1),)
    if step.op not in ("Add", "Sub", "Mul", "Div"):
        return None
    at = 0 if side.weights_in(step.inputs[0]) else 1
    if (number := side.scalar(step.inputs[1 - at])) is None or (step.op in ("Mul", "Div") and not number):
        return None
    steps: dict[tuple[str, int], Steps] = {
        ("Add", at): (Add(number),),
        ("Sub", 0): (Add(-number),),
        ("Sub", 1): (Scale(-1), Add(number)),
        ("Mul", at): (Scale(number),),
        ("Div", 0): (Divide(number),),
    }
    found = steps.get((step.op, at))
    return None if found is None else (step.inputs[at], tuple(x for x in found if x not in (Add(0), Scale(1))))


def _weight_norm(side: Side, name: str) -> Leaf | None:
    """It is known by its values, since there are many ways to write it."""
    weights, shape = sorted(side.weights_in(name), key=side.size, reverse=True), side.shape(name)
    if len(weights) != 2 or side.shape(weights[0]) != shape or any(side.origins[each].steps for each in weights):
        return None
    direction, magnitude = (side.graph.stored[weight] for weight in weights)
    lone = (tuple(size if at == axis else 1 for at, size in enumerate(shape)) for axis in range(len(shape)))
    for sizes in dict.fromkeys([magnitude.shape, *(each for each in lone if math.prod(each) == magnitude.size)]):
        try:
            normed = WeightNorm().apply([direction, magnitude.reshape(sizes)]).numpy()
        except RegraftError:
            continue
        if is_float(normed.dtype) and measures.error(side.value(name), normed) < _CLOSE:
            reshaped = () if sizes == magnitude.shape else (Only((1,), (Reshape(sizes),)),)
            return Leaf(tuple(side.origins[weight].name for weight in weights), (*reshaped, WeightNorm()), shape)
    return None
