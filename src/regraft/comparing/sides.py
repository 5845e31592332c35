"""What can be compared: a model's graph, a function, or dumped tensors. For a live module, see `recording`."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Protocol

import numpy as np

from regraft.comparing import input_links
from regraft.comparing.axis_orders import inverse
from regraft.comparing.calls import Arguments, array_of, named_results, users_code
from regraft.comparing.programs import TracedGraph
from regraft.comparing.step_graph import Label, Wiring
from regraft.comparing.traces import Trace, ends_only
from regraft.core import progress
from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.text import shape_text
from regraft.graph.common import Graph


class Side(Protocol):
    """A source or a port. Every method takes its inputs under the names in `inputs`, and raises only RegraftError."""

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """What it declares. Most live modules and functions declare nothing: each of their inputs is `Port()`."""

    def wiring(self, ports: Mapping[str, TensorSpec]) -> Wiring:
        """Its steps for inputs of these shapes, before there are any values. A live module is run once to find them."""

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        """One run, with every tensor kept."""

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """One run that keeps only the outputs, under the names and in the order of a trace's `wiring.outputs`."""


class GraphSide:
    """`build` makes the graph, with every tensor, for the inputs' types. Each run is the model's first call.

    `with_state` adds what the model would keep for its next call to the `outputs`.
    """

    def __init__(
        self,
        inputs: Mapping[str, TensorSpec],
        outputs: Sequence[str],
        build: Callable[[Mapping[str, TensorSpec]], Graph],
        providers: Sequence[str] = (),
        with_state: bool = True,
    ) -> None:
        self.inputs, self._outputs, self._build = inputs, outputs, build
        self._providers, self._with_state = providers, with_state
        self._traced: TracedGraph | None = None
        self._lean: TracedGraph | None = None

    def wiring(self, ports: Mapping[str, TensorSpec]) -> Wiring:
        return self._tracing(ports).wiring

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        with progress.task("running"):
            return self._tracing(_ports(arrays)).trace(arrays)

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """At the shapes that were traced, that session serves. Any others get one that lets inner tensors go."""
        ports = _ports(arrays)
        if self._traced is not None and self._traced.was_built_for(ports):
            return self._traced.run(arrays)
        if self._lean is None or not self._lean.takes(ports):
            self._lean = None  # its weights are freed before the next one's are read
            self._lean = self._program(ports, inner=False)
        return self._lean.run(arrays)

    def _tracing(self, ports: Mapping[str, TensorSpec]) -> TracedGraph:
        if self._traced is None or not self._traced.takes(ports):
            self._traced = None
            self._traced = self._program(ports, inner=True)
        return self._traced

    def _program(self, ports: Mapping[str, TensorSpec], inner: bool) -> TracedGraph:
        ports = {name: TensorSpec(port.shape, self.inputs[name].dtype or port.dtype) for name, port in ports.items()}
        graph = self._build(ports)
        outputs = dict.fromkeys([*self._outputs, *(graph.state.values() if self._with_state else ())])
        return TracedGraph(graph, ports, list(outputs), self._providers, inner)


def _ports(arrays: Mapping[str, Array]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(x.shape, x.dtype) for name, x in arrays.items()}


class FunctionSide:
    """Any callable on arrays. Only what it returns can be seen."""

    def __init__(self, function: Callable[..., object], inputs: Mapping[str, TensorSpec], arguments: Arguments) -> None:
        self.inputs, self._function, self._call = inputs, function, arguments.bound_to(function)

    def wiring(self, ports: Mapping[str, TensorSpec]) -> Wiring:
        return Wiring(ports, (), {})

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        with progress.task("running"):
            return ends_only({name: arrays[name] for name in self.inputs}, self.run(arrays))

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Both ways there are copies, since it may work in place, and may use its results' memory again."""
        with users_code("the function"):
            returned = self._call(self._function, lambda name: np.array(arrays[name]))
        results = named_results(returned, self.inputs)
        found = {key: np.asarray(x) if isinstance(x, Number) else array_of(x) for key, x in results.items()}
        if outputs := {key: np.array(array) for key, array in found.items() if array is not None}:
            return outputs
        raise RegraftError(f"the function returned {type(returned).__name__}, and no array")


class Dump:
    """Activations from any framework, under any names, with or without the input that they came from."""

    def __init__(self, place: str, arrays: Mapping[str, Array]) -> None:
        self._place = place
        self._arrays = {name: array for name, array in arrays.items() if array.dtype != STRING}

    def trace(self) -> Trace:
        labels = {name: Label(name, name, "") for name in self._arrays}
        return Trace(Wiring((), self._arrays, labels), self._arrays, partial=True)

    def readings(self, name: str, port: TensorSpec) -> list[tuple[str, Array]]:
        """The arrays that may be the source's input `name`, in its layout, the likeliest first."""

        def likelihood(key: str) -> tuple[bool, bool]:
            return key.removesuffix(":0") != name.removesuffix(":0"), key.lower() not in ("x", "input", "inputs")

        found = []
        for key in sorted(self._arrays, key=likelihood):
            array = self._arrays[key]
            if port.shape and array.ndim == len(port.shape) - 1:
                array = array[None]
            if port.dtype is None or is_float(port.dtype) or not is_float(array.dtype):
                shape = port.shape and (None, *port.shape[1:])
                links = input_links.links(name, TensorSpec(shape), TensorSpec(array.shape))
                found += [(key, array.transpose(inverse(link.axes))) for link in links if link.axes is not None]
        if not found:
            raise RegraftError(
                f"{self._place}: nothing in it fits the input {name} {shape_text(port.shape)}",
                "as a port, a file without a graph must hold activations: save the input with them, or give --input",
                "to compare weights, use `regraft diff`",
            )
        return found
