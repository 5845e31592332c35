"""What can be compared: a model's graph, tensors that were dumped to a file, or a live PyTorch module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from regraft.comparing import bridging
from regraft.comparing.arranging import inverse
from regraft.comparing.programs import Program
from regraft.comparing.traces import Trace
from regraft.comparing.wiring import Label, Wiring
from regraft.core import progress
from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import Port
from regraft.core.text import shape_text
from regraft.graph.common import Graph


class Side(Protocol):
    """A source or a port. Every method takes its inputs under the names in `inputs`, and raises only RegraftError."""

    @property
    def inputs(self) -> Mapping[str, Port]:
        """What it declares. Most live modules and functions declare nothing: each of their inputs is `Port()`."""

    def wiring(self, ports: Mapping[str, Port]) -> Wiring:
        """Its steps for inputs of these shapes, before there are any values. A live module is run once to find them."""

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        """One run, with every tensor kept."""

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """One run that keeps only the outputs, under the names and in the order of a trace's `wiring.outputs`."""


class GraphSide:
    """`build` makes the graph, with every tensor, for the inputs' types."""

    def __init__(
        self,
        inputs: Mapping[str, Port],
        outputs: Sequence[str],
        build: Callable[[Mapping[str, Port]], Graph],
        providers: Sequence[str] = (),
    ) -> None:
        self.inputs, self._outputs, self._build, self._providers = inputs, outputs, build, providers
        self._last: tuple[Mapping[str, Port], Program] | None = None

    def program(self, ports: Mapping[str, Port]) -> Program:
        ports = {name: Port(port.shape, self.inputs[name].dtype or port.dtype) for name, port in ports.items()}
        if self._last is None or [x.shape for x in self._last[0].values()] != [ports[x].shape for x in self._last[0]]:
            self._last = ports, Program(self._build(ports), self._outputs, self._providers)
        return self._last[1]

    def wiring(self, ports: Mapping[str, Port]) -> Wiring:
        return self.program(ports).wiring

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        with progress.task("running"):
            return self.program({name: Port(x.shape, x.dtype) for name, x in arrays.items()}).trace(arrays)

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        trace = self.trace(arrays)
        return {name: trace.value(name) for name in trace.wiring.outputs}


class Dump:
    """Activations from any framework, under any names, with or without the input that they came from."""

    def __init__(self, place: str, arrays: Mapping[str, Array]) -> None:
        self._place = place
        self._arrays = {name: array for name, array in arrays.items() if array.dtype != STRING}

    def trace(self) -> Trace:
        labels = {name: Label(name, name, "") for name in self._arrays}
        return Trace(Wiring((), self._arrays, labels), self._arrays, partial=True)

    def readings(self, name: str, port: Port) -> list[tuple[str, Array]]:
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
                links = bridging.links(name, Port(shape), Port(array.shape))
                found += [(key, array.transpose(inverse(link.axes))) for link in links if link.axes is not None]
        if not found:
            raise RegraftError(
                f"{self._place}: nothing in it fits the input {name} {shape_text(port.shape)}",
                "as a port, a file without a graph must hold activations: save the input with them, or give --input",
                "to compare weights, use `regraft diff`",
            )
        return found
