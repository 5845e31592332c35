"""Divide a layer's channels by where they go, and describe what becomes of each part.

One product may make the queries, the keys and the values, head by head, and a rotation then takes each head apart
again. Another network has three layers for that. The branches of both are the same, and their traits say which is
likely to be which. Only running can confirm it.
"""

import heapq
import math
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array
from regraft.porting.affine_terms import NORMS
from regraft.porting.layers import Layer
from regraft.porting.side import MOVES, Side, moved
from regraft.runtime.tracing.step_graph import Step

Trait = tuple[Hashable, ...]

_CURVES = frozenset(
    "Celu Clip Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Sigmoid Softplus Tanh".split()
)
_ARITHMETIC = {"Add": "sum", "Sub": "sum", "Mul": "product", "Div": "product"}
_CHANNELWISE = _CURVES | NORMS | {*_ARITHMETIC, "BatchNormalization", "Neg"}
_SELECTING = frozenset(["Gather", "Slice", "Split"])
_OF_ATTENTION = ("factor", "softmax")
_MOST_STEPS = 96


@dataclass(frozen=True, eq=False)
class Branch:
    """Nothing reads the channels of one that is not `used`, as with the padding of a vocabulary.

    The source's traits are `moot` if no branch near this one has them, as when the target lacks an activation.
    """

    channels: Array
    traits: frozenset[Trait]
    used: bool = True
    moot: frozenset[Trait] = frozenset()

    @property
    def part_in_attention(self) -> frozenset[Trait]:
        return frozenset(trait for trait in self.traits if trait[0] in _OF_ATTENTION)

    @property
    def is_output(self) -> bool:
        return any(trait[0] == "output" for trait in self.traits)

    def unlikeness(self, other: "Branch") -> float:
        differing = (self.traits ^ other.traits) - self.moot
        return sum(3 if trait[0] in _OF_ATTENTION else 1 for trait in differing)


def branches_of(side: Side, layer: Layer, readers: Mapping[Step, Layer]) -> list[Branch]:
    """In the order of their first channels. `readers` has the side's products and recurrences."""
    if layer.kind == "recurrent":
        backward = layer.reader.attrs.get("direction") == "reverse"
        return [Branch(np.array([at]), frozenset([("backward", backward or at == 1)])) for at in range(layer.channels)]
    if layer.kind == "operand":
        places = [("place", at) for at, name in enumerate(layer.reader.inputs) if name == layer.terms["operand"].name]
        return [Branch(np.arange(layer.channels), frozenset(places))]
    parts, used = _parts(side, layer)
    if not parts:
        return [Branch(np.arange(layer.channels), frozenset(_traits(side, layer.output, readers)))]
    membership = np.stack([used, *(within for _, within in parts)], axis=1)
    _, firsts, numbers = np.unique(np.packbits(membership, axis=1), return_index=True, return_inverse=True, axis=0)
    branches = []
    for first in np.sort(firsts):
        holders = [(int(within.sum()), name) for name, within in parts if within[first]]
        start = min(holders)[1] if holders else layer.output
        channels = np.flatnonzero(numbers.ravel() == numbers.ravel()[first])
        branches.append(Branch(channels, frozenset(_traits(side, start, readers)), bool(used[first])))
    return branches


def _parts(side: Side, layer: Layer) -> tuple[list[tuple[str, Array]], Array]:
    """The tensors that hold only some of a layer's channels, with a mask of those; and a mask of all that are read."""
    steps = _flow(side, layer.output) if layer.kind == "product" else []
    if not any(step.op in _SELECTING or _makes_pairs(side, step) for step, _ in steps):
        return [], np.ones(layer.channels, bool)
    shape = side.shape(layer.output)
    sizes = [shape[axis] for axis in layer.output_axes] + [1] * (len(shape) - len(layer.output_axes))
    numbers = np.moveaxis(np.arange(layer.channels).reshape(sizes), range(len(layer.output_axes)), layer.output_axes)
    held = {layer.output: np.broadcast_to(numbers.astype(np.int32), shape)}
    parts: list[tuple[str, Array]] = []
    for step, carrier in steps:
        if step.op not in MOVES:
            held[step.output] = held[carrier]
            continue
        results = moved(step, step.operands(side.value, held))
        for name, result in zip(step.outputs, results, strict=False):
            held[name] = result
            if step.op in _SELECTING or _makes_pairs(side, step):
                parts.append((name, _mask(result if step.op in _SELECTING else result[..., 0], layer.channels)))
    carriers, graph = dict(steps), side.graph
    ends = (x for x in held if x in graph.outputs or any(carriers.get(step) != x for step in graph.readers(x)))
    used = np.logical_or.reduce([np.zeros(layer.channels, bool), *(_mask(held[name], layer.channels) for name in ends)])
    return [(name, within) for name, within in parts if within.any() and not within.all()], used


def _makes_pairs(side: Side, step: Step) -> bool:
    """A rotation in complex numbers takes neighbours apart with no slice to show it."""
    return step.op == "Reshape" and len(shape := side.shape(step.output)) > 3 and shape[-1] == 2


def _mask(numbers: Array, count: int) -> Array:
    mask = np.zeros(count, bool)
    mask[numbers[tuple(slice(None) if stride else slice(1) for stride in numbers.strides)]] = True
    return mask


def _flow(side: Side, start: str) -> list[tuple[Step, str]]:
    """The steps that hand on the channels of a tensor and mix in no others, each with the input that brings them."""
    graph, reached, steps = side.graph, {start}, list[tuple[Step, str]]()
    waiting, seen = sorted(graph.place[step] for step in graph.readers(start)), set()
    while waiting and len(steps) < _MOST_STEPS:
        step = graph.steps[place := heapq.heappop(waiting)]
        if place in seen or (carrier := _carrier(side, step, reached)) is None:
            continue
        seen.add(place)
        steps.append((step, carrier))
        for name in filter(None, step.outputs if step.op == "Split" else step.outputs[:1]):
            reached.add(name)
            for reader in graph.readers(name):
                heapq.heappush(waiting, graph.place[reader])
    return steps


def _carrier(side: Side, step: Step, reached: set[str]) -> str | None:
    parents = side.graph.parents(step.output)
    if step.op in MOVES - {"Concat"}:
        return parents[0] if parents == [step.inputs[0]] else None
    if step.op not in _CHANNELWISE:
        return None
    whole = [name for name in parents if side.shape(name) == side.shape(step.output)]
    return whole[0] if whole and reached.issuperset(whole) else None


def _traits(side: Side, start: str, readers: Mapping[Step, Layer]) -> Iterator[Trait]:
    """What a tensor meets before the next layers. Some traits count only before it is first mixed with another."""
    graph, own = side.graph, {start}
    waiting, seen = deque([(start, False, False)]), set[Step]()
    while waiting and len(seen) < _MOST_STEPS:
        name, mixed, multiplied = waiting.popleft()
        if name in graph.outputs and not multiplied:
            yield "output", graph.outputs.index(name)
        for step in graph.readers(name):
            if step in seen:
                continue
            seen.add(step)
            if layer := readers.get(step):
                yield "next", layer.kind, math.prod(layer.window), layer.channels
                continue
            mixes = not own.issuperset(graph.parents(step.output)) and not _is_own_function(side, step, own)
            multiplies = step.op in ("Einsum", "MatMul") and len(graph.parents(step.output)) > 1
            if multiplies and not multiplied:
                yield "factor", _factor(step, name)
            elif step.op == "Softmax":
                yield ("softmax",)
            elif not mixed:
                yield from _first_traits(step, name, mixes)
            own.update(() if mixed or mixes else step.outputs)
            waiting += ((each, mixed or mixes, multiplied or multiplies) for each in step.outputs if each)


def _factor(step: Step, name: str) -> int:
    """1 for the factor that gives a product its last axis, as keys and values do, and otherwise 0."""
    at = step.inputs.index(name)
    operands, _, result = step.attrs.get("equation", "").replace(" ", "").partition("->")
    return int(result[-1] in operands.split(",")[at]) if result else at


def _is_own_function(side: Side, step: Step, own: set[str]) -> bool:
    """Whether all that a step reads comes from `own` in a few steps, as in `x * sigmoid(x)` or a norm spelt out."""
    waiting = side.graph.parents(step.output)
    for _ in range(8):
        names = [name for name in waiting if name not in own]
        if not all(side.graph.parents(name) for name in names):
            return False
        waiting = list({parent for name in names for parent in side.graph.parents(name)})
    return not waiting


def _first_traits(step: Step, name: str, mixes: bool) -> Iterator[Trait]:
    if step.op in _CURVES:
        yield ("curve",)
    elif step.op == "Concat" and mixes:
        yield "joined", step.inputs.index(name)
    elif step.op in _ARITHMETIC and mixes:
        yield (_ARITHMETIC[step.op],)
    elif step.op.endswith("Pool"):
        yield ("pooled",)
