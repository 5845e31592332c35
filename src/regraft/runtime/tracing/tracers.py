"""What can be traced: a model's graph or a function. For a live module, see `runtime.recording`."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Protocol

import numpy as np

from regraft.core import progress
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec, specs_of
from regraft.graph.common import Graph
from regraft.graph.passes.replay import replay
from regraft.graph.passes.standard_opset import standardise
from regraft.runtime.tracing.calls import Arguments, array_of, named_results, users_code
from regraft.runtime.tracing.measures import as_real
from regraft.runtime.tracing.step_graph import StepGraph
from regraft.runtime.tracing.trace import Trace, ends_only
from regraft.runtime.tracing.traced_graph import TracedGraph

Build = Callable[[Mapping[str, TensorSpec]], Graph]


class Traceable(Protocol):
    """A model to run. Every method takes its inputs under the names in `inputs`, and raises only RegraftError."""

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """What it declares. Most live modules and functions declare nothing: each of their inputs is `TensorSpec()`."""

    def step_graph(self, specs: Mapping[str, TensorSpec]) -> StepGraph:
        """Its steps for inputs of these shapes, before there are any values. A live module is run once to find them."""

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        """One run, with every tensor kept."""

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """One run that keeps only the outputs, under the names and in the order of a trace's `graph.outputs`."""


class GraphTracer:
    """`build` makes the graph, with every tensor, for the inputs' types. Each run is the model's first call.

    `with_state` adds what the model would keep for its next call to the `outputs`. Without `strict_shapes`, the
    sizes of the `inputs` are only defaults.
    """

    def __init__(
        self,
        inputs: Mapping[str, TensorSpec],
        outputs: Sequence[str],
        build: Build,
        providers: Sequence[str] = (),
        with_state: bool = True,
        strict_shapes: bool = True,
    ) -> None:
        self.inputs, self.outputs, self.build = inputs, outputs, build
        self._providers, self._with_state, self.strict_shapes = providers, with_state, strict_shapes
        self._traced: TracedGraph | None = None
        self._lean: TracedGraph | None = None

    def step_graph(self, specs: Mapping[str, TensorSpec]) -> StepGraph:
        return self._tracing(specs).step_graph

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        with progress.task("running"):
            return self._tracing(specs_of(arrays)).trace(arrays)

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """At the shapes that were traced, that session serves. Any others get one that lets inner tensors go."""
        specs = specs_of(arrays)
        if self._traced is not None and self._traced.was_built_for(specs):
            return self._traced.run(arrays)
        if self._lean is None or not self._lean.takes(specs):
            self._lean = None  # its weights are freed before the next one's are read
            self._lean = self._open(specs, inner=False)
        return self._lean.run(arrays)

    def rebuilt(self, inputs: Mapping[str, TensorSpec], build: Build) -> "GraphTracer":
        """A tracer of another graph that has the same outputs."""
        return GraphTracer(inputs, self.outputs, build, self._providers, self._with_state, self.strict_shapes)

    def unrolled(self) -> "GraphTracer":
        """The same model, with each iteration of its loops as steps of their own, where their number is known."""
        return self.rebuilt(self.inputs, lambda specs: replay(standardise(self.build(specs)), unroll=True))

    def _tracing(self, specs: Mapping[str, TensorSpec]) -> TracedGraph:
        if self._traced is None or not self._traced.takes(specs):
            self._traced = None
            self._traced = self._open(specs, inner=True)
        return self._traced

    def _open(self, specs: Mapping[str, TensorSpec], inner: bool) -> TracedGraph:
        specs = {name: TensorSpec(spec.shape, self.inputs[name].dtype or spec.dtype) for name, spec in specs.items()}
        graph = self.build(specs)
        outputs = dict.fromkeys([*self.outputs, *(graph.state.values() if self._with_state else ())])
        return TracedGraph(graph, specs, list(outputs), self._providers, inner)


class FunctionTracer:
    """Any callable on arrays. Only what it returns can be seen."""

    def __init__(self, function: Callable[..., object], inputs: Mapping[str, TensorSpec], arguments: Arguments) -> None:
        self.inputs, self._function, self._call = inputs, function, arguments.bound_to(function)

    def step_graph(self, specs: Mapping[str, TensorSpec]) -> StepGraph:
        return StepGraph(specs, (), {})

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        with progress.task("running"):
            return ends_only({name: arrays[name] for name in self.inputs}, self.run(arrays))

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Both ways there are copies, since it may work in place, and may use its results' memory again."""
        with users_code("the function"):
            returned = self._call(self._function, lambda name: np.array(arrays[name]))
        results = named_results(returned, self.inputs)
        found = {key: np.asarray(x) if isinstance(x, Number) else array_of(x) for key, x in results.items()}
        if outputs := {key: np.array(as_real(array)) for key, array in found.items() if array is not None}:
            return outputs
        raise RegraftError(f"the function returned {type(returned).__name__}, and no array")
