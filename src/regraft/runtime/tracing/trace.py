"""What one side computed on one set of inputs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from regraft.core.dtypes import Array, is_float
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.step_graph import RESHAPING, Label, Step, StepGraph

Values = dict[str, Array]
Evaluate = Callable[[Step, Sequence[Array | None]], list[Array]]


class Trace:
    """`values` has each varying tensor. `evaluate` runs one step, and is None if the port gave only its tensors.

    A `partial` trace may stop short of the outputs, and does not tell which of its tensors they are.
    `ends` are those that may stand for an output of the other side.
    """

    def __init__(
        self, graph: StepGraph, values: Mapping[str, Array], evaluate: Evaluate | None = None, partial: bool = False
    ) -> None:
        self.graph, self.values, self.evaluate, self.partial = graph, values, evaluate, partial
        self.floats = [
            name
            for name in graph.varying
            if isinstance(array := values.get(name), np.ndarray) and is_float(array.dtype) and array.size
        ]
        self.ends: Sequence[str] = graph.outputs
        self._fixed: Values = {}
        self._sketches: dict[str, Sketch] = {}

    def value(self, name: str) -> Array:
        """Any tensor. Those that do not vary are worked out when they are first asked for."""
        if name in self.values:
            return self.values[name]
        if name in self.graph.stored:
            if name not in self._fixed:
                self._fixed[name] = self.graph.stored[name].numpy()
        elif name not in self._fixed:
            last = self.graph.maker[name]
            for step in (*self.graph.fixed_steps(last), last):
                if step.output not in self._fixed:
                    self._fixed.update(self.run(step, step.operands(self.value)))
        return self._fixed[name]

    def run(self, step: Step, inputs: Sequence[Array | None]) -> Values:
        """The results of a step, by name."""
        assert self.evaluate
        results = self.evaluate(step, inputs)
        return dict(zip(filter(None, step.outputs), results, strict=True))

    def sketch(self, name: str) -> Sketch:
        if name not in self._sketches:
            self._sketches[name] = self.sketch_as(name, self.values[name])
        return self._sketches[name]

    def sketch_as(self, name: str, array: Array) -> Sketch:
        """Of other values for the tensor `name`."""
        before = (self.values.get(earlier) for earlier in self.graph.earlier(name, RESHAPING))
        return Sketch(array, [other.shape for other in before if other is not None and other.size == array.size])

    def label(self, name: str) -> Label:
        return self.graph.labels[name]

    def shape(self, name: str) -> tuple[int, ...]:
        """In the framework's own layout."""
        shape = np.shape(self.values[name])
        return tuple(shape[axis] for axis in self.label(name).layout or range(len(shape)))


def ends_only(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> Trace:
    """The trace of a side whose inside cannot be seen."""
    labels = {name: Label(name, name, "input" if name in inputs else "output") for name in (*inputs, *outputs)}
    return Trace(StepGraph(inputs, outputs, labels), {**inputs, **outputs})


def loose_tensors(arrays: Mapping[str, Array]) -> Trace:
    """The trace of tensors that come with no graph. Any of them may be an output."""
    return Trace(StepGraph((), arrays, {name: Label(name, name, "") for name in arrays}), arrays, partial=True)
