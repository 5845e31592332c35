"""The steps of a recording so far, and the names and labels of their tensors.

A tensor is named after the submodule that made it and its op, as in `blocks.1/Add#2`. So it keeps its name from run to
run, even if another submodule takes another branch.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, nearest
from regraft.core.tensor import Tensor
from regraft.runtime.recording.replay import Replay
from regraft.runtime.recording.tensors import TorchTensor, numpy_dtype, to_array
from regraft.runtime.tracing.step_graph import Label, Step, StepGraph
from regraft.runtime.tracing.trace import Evaluate, Trace


@dataclass(frozen=True)
class Submodule:
    """A submodule that is running. The submodules of a `sealed` one, as in TorchScript, do not announce themselves."""

    path: str
    sealed: bool = False


class Tape:
    def __init__(self) -> None:
        self.scopes = [Submodule("")]
        self._steps: list[Step] = []
        self._labels: dict[str, Label] = {}
        self._inputs: list[str] = []
        self._varying: set[str] = set()
        self._owners: dict[str, str] = {}  # for each weight, and each tensor made of weights alone, its submodule
        self._last_layers: dict[str, str] = {}  # for each tensor, the last submodule on the way to it
        self._constants: dict[str, Array | None] = {}
        self._order: dict[str, int] = {}
        self._counts: Counter[str] = Counter()

    def input(self, name: str) -> str:
        name = self._fresh(name)
        self._inputs.append(name)
        self._varying.add(name)
        self._labels[name] = Label(name, name, "input")
        return name

    def weight(self, key: str) -> str:
        name = self._fresh(key)
        self._owners[name] = key.rpartition(".")[0]
        return name

    def constant(self, array: Array | None = None) -> str:
        """Without an `array`, its values are those that `trace` is given."""
        name = self._fresh(f"{self.scopes[-1].path}/Constant".lstrip("/"))
        self._constants[name] = array
        return name

    def step(
        self, op: str, inputs: Sequence[str], count: int, attrs: Mapping[str, object], call: Replay | None = None
    ) -> tuple[str, ...]:
        """An op of the top module's own is in no submodule, so its layer is called as in `Relu#2 after norm1`."""
        scope = self.scopes[-1]
        owner = next((self._owners[name] for name in inputs if self._owners.get(name)), "")
        layer = owner if owner and (scope.sealed or not scope.path) else scope.path
        outputs = tuple(self._fresh(f"{layer}/{op}".lstrip("/")) for _ in range(count))
        self._steps.append(Step(op, tuple(inputs), outputs, attrs, call=call))
        earlier = (name for name in inputs if name in self._varying and self._last_layers.get(name))
        last = layer or self._last_layers.get(max(earlier, key=self._order.__getitem__, default=""), "")
        self._last_layers.update(dict.fromkeys(outputs, last))
        for name in outputs:
            self._labels[name] = Label(name, layer or (f"{name} after {last}" if last else name), op)
        if self._varying.isdisjoint(inputs):
            self._owners.update(dict.fromkeys(outputs, owner))
        else:
            self._varying.update(outputs)
        return outputs

    def end_layer(self, kind: str) -> None:
        """The running submodule has none of its own, so its last tensor goes by its path and its class."""
        path = self.scopes[-1].path
        last = self._steps[-1].output if self._steps else ""
        if last and self._labels[last].layer == path and self._labels[last].name == last:
            self._labels[last] = Label(self._fresh(path), path, kind)

    def find(self, asked: str) -> str:
        """The last tensor that a submodule made, or the tensor of that name."""
        for name, label in reversed(self._labels.items()):
            if name in self._varying and (asked in (name, label.name) or f"{label.layer}.".startswith(f"{asked}.")):
                return name
        layers = {label.layer for label in self._labels.values()}
        raise RegraftError(f"no submodule {asked} computed anything", nearest(asked, layers))

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def was_read(self, name: str) -> bool:
        return any(name in step.inputs for step in self._steps)

    def varies(self, name: str) -> bool:
        return name in self._varying

    def mark(self) -> int:
        return len(self._order)

    def is_newer(self, name: str, mark: int) -> bool:
        return self._order[name] >= mark

    def trace(self, outputs: Mapping[str, str], tensors: Mapping[str, TorchTensor], evaluate: Evaluate) -> Trace:
        """`outputs` maps the results' keys, which become their names, to their tensors. The rest is dropped."""
        ends, copies = self._ends(outputs)
        tensors = {**tensors, **{copy: tensors[name] for copy, name in copies.items()}}
        renamed = {key: self._fresh(key) for key in outputs if key in self._order} | ends

        def new(name: str) -> str:
            return renamed.get(name, name)

        needed = self._needed(list(ends))
        steps = [replace(x, inputs=tuple(map(new, x.inputs)), outputs=tuple(map(new, x.outputs))) for x in needed]
        made = [*self._inputs, *(name for step in needed for name in step.outputs)]
        labels = {new(name): self._labels[name] for name in made}
        labels |= {key: replace(labels[key], name=key) for key in outputs}
        read = dict.fromkeys(name for step in needed for name in step.inputs if name and name not in self._labels)
        stored = {new(name): self._stored(name, tensors) for name in read}
        opaque = {name for step in needed if step.call for name in step.outputs}
        kept = filter((self._varying | opaque | ends.keys()).__contains__, made)
        values = {new(name): to_array(tensors[name]) for name in kept}
        return Trace(StepGraph(self._inputs, outputs, labels, steps, stored), values, evaluate)

    def _ends(self, outputs: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """Each output needs a step of its own. Returns the key of each such tensor, and the original of each copy."""
        ends, copies = dict[str, str](), dict[str, str]()
        for key, name in outputs.items():
            if name in ends or name in self._inputs or name not in self._labels:
                (copy,) = self.step("Identity", [name], 1, {})
                name, copies[copy] = copy, name
            ends[name] = key
        return ends, copies

    def _needed(self, outputs: Sequence[str]) -> list[Step]:
        wanted, steps = set(outputs), []
        for step in reversed(self._steps):
            if not wanted.isdisjoint(step.outputs):
                steps.append(step)
                wanted.update(step.inputs)
        return steps[::-1]

    def _stored(self, name: str, tensors: Mapping[str, TorchTensor]) -> Tensor:
        if (array := self._constants.get(name)) is not None:
            return Tensor.of(array)
        return Tensor(tuple(tensors[name].shape), numpy_dtype(tensors[name].dtype), partial(to_array, tensors[name]))

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._order:
            self._counts[stem] += 1
            name = f"{stem}#{self._counts[stem] + 1}"
        self._order[name] = len(self._order)
        return name
