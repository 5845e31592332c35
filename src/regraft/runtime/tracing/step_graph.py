"""A graph as verification reads it: steps, and the names of the tensors between them.

A tensor *varies* if it depends on the values of an input, and not only on its shape. Only those are compared.
"""

import heapq
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.graph.common import Origin

RESHAPING = frozenset(["Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"])
MOVING = RESHAPING | {"Transpose"}
AFFINE = frozenset(["Add", "BatchNormalization", "Div", "Mul", "Sub"])
SELECTING = frozenset(["Compress", "NonMaxSuppression", "NonZero", "Unique"])  # their sizes depend on the values
RECURRENT = frozenset(["GRU", "LSTM", "Loop", "RNN", "Scan"])
WEIGHTY = RECURRENT | {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
BLIND = frozenset(["Shape", "Size"])  # they read no values
_CARRYING = MOVING | {"DequantizeLinear", "Pad", "QuantizeLinear"}
_PRODUCTS = frozenset(["Einsum", "Gemm", "MatMul"])


def kindred(op: str, other: str) -> bool:
    """Whether two ops may be the same layer."""
    return op == other or {op, other} <= _PRODUCTS or {op, other} <= MOVING


@dataclass(frozen=True, eq=False)
class Step:
    """One ONNX node. An input that is left out is "". Tensors that its subgraphs use come last, and are `captured`.

    A recorded op that ONNX lacks is run again by its own `call`.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    captured: int = 0
    domain: str = ""
    call: Callable[[Sequence[Array]], list[Array]] | None = None

    @property
    def output(self) -> str:
        return next(name for name in self.outputs if name)

    def operands(self, value: Callable[[str], Array], known: Mapping[str, Array] | None = None) -> list[Array | None]:
        """Its inputs: those that are `known`, and what `value` gives for the others."""
        known = known or {}
        return [known[name] if name in known else value(name) if name else None for name in self.inputs]


@dataclass(frozen=True)
class Label:
    """A tensor as its framework's user knows it. `layout` takes its axes there, if they are in another order here."""

    name: str
    layer: str
    type: str
    layout: tuple[int, ...] | None = None
    inner: bool = False


class StepGraph:
    """Without steps, it stands for a port that gave only its tensors.

    `origins` are those of the `stored` tensors of a graph that regraft has built.
    """

    def __init__(
        self,
        inputs: Iterable[str],
        outputs: Iterable[str],
        labels: Mapping[str, Label],
        steps: Sequence[Step] = (),
        stored: Mapping[str, Tensor] | None = None,
        origins: Mapping[str, Origin] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.labels = tuple(inputs), tuple(outputs), labels
        self.steps, self.stored, self.origins = steps, stored or {}, origins or {}
        self.place = {step: place for place, step in enumerate(steps)}
        self.maker = {name: step for step in steps for name in step.outputs if name}
        self.varying = dict.fromkeys(self.inputs if steps else labels)
        self._weights: dict[Step, list[str]] = {}
        self._users: dict[str, list[Step]] = {}
        for step in steps:
            for name in dict.fromkeys(filter(None, step.inputs)):
                self._users.setdefault(name, []).append(step)
            if step.op not in BLIND and any(name in self.varying for name in step.inputs):
                self.varying.update(dict.fromkeys(filter(None, step.outputs)))

    @cached_property
    def data(self) -> set[str]:
        """The varying tensors that are no mere helpers, as masks, positions and lengths are.

        Data is what a layer with weights gives, what is computed from that, and what leads up to a product with them.
        """
        if not self.steps:
            return set(self.varying)
        layers = [step for step in self.steps if step.output in self.varying and self.is_layer(step)]
        found = self.descendants(name for step in layers for name in step.outputs if name)
        fed = [step.inputs[0] for step in layers if step.op != "Gather" and step.inputs[0] not in found]
        found |= self.descendants(self.ancestors(name for name in fed if name in self.varying))
        return found if layers else set(self.varying)

    @cached_property
    def measured(self) -> set[str]:
        """The tensors that depend on the shape of a varying one, and not on its values."""
        found: set[str] = set()
        for step in (step for step in self.steps if step.output not in self.varying):
            if any(name in found or name in self.varying for name in step.inputs):
                found.update(filter(None, step.outputs))
        return found

    def is_layer(self, step: Step) -> bool:
        """A product with weights, or a look-up in a table of them."""
        if step.op == "Gather":
            return step.inputs[0] not in self.varying and bool(self.weights(step))
        fixed = (name for name in step.inputs if name and name not in self.varying)
        return step.op in WEIGHTY and (any(fixed) or step.op in ("Loop", "Scan"))

    def users(self, name: str) -> Sequence[Step]:
        return self._users.get(name, ())

    def readers(self, name: str) -> list[Step]:
        """The users that read its values."""
        return [step for step in self.users(name) if step.op not in BLIND]

    def feeds_weights(self, name: str) -> bool:
        readers = self.readers(name)
        return any(step.op in WEIGHTY or (step.op in _CARRYING and self.feeds_weights(step.output)) for step in readers)

    def op(self, name: str) -> str:
        return self.maker[name].op if name in self.maker else ""

    def position(self, name: str) -> int:
        """The place of the step that makes a tensor. Inputs and weights come before all steps."""
        return self.place[self.maker[name]] if name in self.maker else -1

    def parents(self, name: str) -> list[str]:
        return [parent for parent in self.maker[name].inputs if parent in self.varying] if name in self.maker else []

    def ancestors(self, names: Iterable[str], stop: Callable[[str], bool] = lambda name: False) -> set[str]:
        """`names` and the varying tensors that they come from, up to but without those where `stop` holds."""
        found = set(names)
        waiting = list(found)
        while waiting:
            fresh = {parent for parent in self.parents(waiting.pop()) if parent not in found and not stop(parent)}
            found |= fresh
            waiting += fresh
        return found

    def ancestors_in(self, region: Container[str], *names: str) -> set[str]:
        """`names` and the tensors that they come from, without leaving the `region`."""
        return self.ancestors(names, lambda name: name not in region)

    def since_product(self, *names: str) -> set[str]:
        """`names` and the tensors that lie between them and the last convolutions or matrix products."""
        return self.ancestors(names, lambda name: self.op(name) in WEIGHTY)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """`names` and the varying tensors that come from them."""
        found = set(names)
        for step in self.steps:
            if step.output in self.varying and not found.isdisjoint(step.inputs):
                found.update(filter(None, step.outputs))
        return found

    def in_order(self, names: Iterable[str]) -> list[Step]:
        """The steps that make `names`."""
        return sorted({self.maker[name] for name in names if name in self.maker}, key=self.place.__getitem__)

    def earlier(self, name: str, ops: frozenset[str] = MOVING) -> Iterator[str]:
        """A tensor, then each that it is a mere rearrangement of."""
        yield name
        while self.op(name) in ops and name == self.maker[name].outputs[0]:
            name = self.maker[name].inputs[0]
            yield name

    def root(self, name: str) -> str:
        return list(self.earlier(name))[-1]

    def next_affine(self, name: str) -> Step | None:
        """The bias, scale or BatchNorm that alone reads a tensor. A correct port may have folded the two into one."""
        while name not in self.outputs and len(readers := self.readers(name)) == 1:
            step = readers[0]
            if step.op not in MOVING:
                return step if step.op in AFFINE and len(self.parents(step.output)) == 1 else None
            name = step.output
        return None

    def chain(self, step: Step) -> list[Step]:
        """A step, and those that can be folded into it."""
        steps = [step]
        while following := self.next_affine(steps[-1].output):
            steps.append(following)
        return steps

    def chain_start(self, name: str) -> str:
        """The result of the weighty step that a tensor's own step can be folded into, or else the tensor itself."""
        first = name
        while self.op(first) in AFFINE | MOVING and len(parents := self.parents(first)) == 1:
            first = parents[0]
        folds = self.op(first) in WEIGHTY and self.maker[name] in self.chain(self.maker[first])
        return first if folds else name

    def fixed_steps(self, step: Step) -> list[Step]:
        """The steps that prepare the weights and constants of a step."""
        found, waiting = set(), [step]
        while waiting:
            for name in waiting.pop().inputs:
                if name in self.maker and name not in self.varying and name not in found:
                    found.add(name)
                    waiting += [] if self.op(name) in BLIND else [self.maker[name]]
        return [earlier for earlier in self.in_order(found) if earlier.op not in BLIND]

    def weights(self, step: Step) -> list[str]:
        """The stored tensors that a step uses, directly or not, without scalars and integers."""
        if step not in self._weights:
            names = dict.fromkeys(name for each in (step, *self.fixed_steps(step)) for name in each.inputs)
            stored = {name: self.stored[name] for name in names if name in self.stored}
            self._weights[step] = [name for name, w in stored.items() if w.size > 1 and w.dtype.kind not in "iubO"]
        return self._weights[step]

    def depths(self, names: Iterable[str]) -> dict[str, int]:
        """For each of `names`, the most convolutions and matrix products that a path within them has up to it."""
        return self._depths(names, lambda step: step.op in WEIGHTY)

    def layer_depths(self, names: Iterable[str]) -> dict[str, int]:
        """The same, of those with weights alone. It does not depend on how attention is written."""
        return self._depths(names, self.is_layer)

    def cell_depths(self, names: Iterable[str]) -> dict[str, int]:
        """The same, where a layer counts only the first time that its weights are used, as in an unrolled cell."""
        firsts = {
            tuple(self.weights(step)): step
            for step in reversed(self.steps)
            if self.is_layer(step) and step.output in self.varying
        }
        return self._depths(names, set(firsts.values()).__contains__)

    def _depths(self, names: Iterable[str], counts: Callable[[Step], bool]) -> dict[str, int]:
        wanted = set(names)
        depths: dict[str, int] = {}
        for name in filter(wanted.__contains__, self.varying):
            before = max((depths.get(parent, 0) for parent in self.parents(name)), default=0)
            depths[name] = before + (name in self.maker and counts(self.maker[name]))
        return depths


class StepQueue:
    """Steps that wait to be run again. Each comes out once, in the graph's order, unless it is `done` already."""

    def __init__(self, graph: StepGraph, done: Iterable[Step] = ()) -> None:
        self._graph, self._seen, self._places = graph, set(done), list[int]()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Step]:
        return (self._graph.steps[place] for place in self._places)

    def extend(self, steps: Iterable[Step]) -> None:
        for step in set(steps) - self._seen:
            self._seen.add(step)
            heapq.heappush(self._places, self._graph.place[step])

    def pop(self) -> Step:
        return self._graph.steps[heapq.heappop(self._places)]
