"""Name the dynamic axes of a graph's inputs and outputs: `batch`, `height`, `width`, or else after their tensor.

Two axes with one name must have one size, and runtimes rely on that. So they share a name only if shape
inference, tried with numbers in their place, shows that they do.
"""

from collections.abc import Callable, Mapping, Sequence

import onnx
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.graph.assembly import Namer
from regraft.graph.channels import convolved_axis
from regraft.graph.common import Graph, Value, is_required, shape_of, values_in
from regraft.graph.model_proto import without_weights
from regraft.graph.passes.replay import replay

BATCH = "batch"
_PROBES = (7, 1009)
_MOST_PROBED_INPUTS = 32
_SPACE = ("depth", "height", "width")

Axis = tuple[str, int]  # of an output


def name_axes(graph: Graph) -> None:
    main = graph.model.graph
    if not any(None in (shape_of(x) or ()) for x in (*main.inputs, *main.outputs)):
        return
    probe, fresh = _Probe(graph), Namer()
    batches = _batch_axes(graph, probe)
    # `verify` takes a port whose second axis is called "batch" to have exchanged the source's first two.
    leads = any(_symbols(x).get(0) in batches for x in main.inputs)
    batch = fresh(BATCH if leads or not batches else batches[0])
    names = dict.fromkeys(batches, batch)
    names |= _other_input_names(main, batches, fresh)
    unnamed = [(y, axis) for y in main.outputs for axis, symbol in _symbols(y).items() if symbol not in names]
    _replace_symbols(main, names)
    batched = probe.following(batches, {(y.name or "", axis) for y, axis in unnamed}) if batches else set()
    for y, axis in unnamed:
        set_axis_name(y, axis, batch if (y.name, axis) in batched else fresh(f"{y.name}_{axis}"))


def set_axis_name(value: Value, axis: int, name: str) -> None:
    value.shape = ir.Shape([name if place == axis else size for place, size in enumerate(value.shape or ())])


def _other_input_names(main: ir.Graph, batches: Sequence[str], fresh: Namer) -> dict[str, str]:
    names: dict[str, str] = {}
    for x in main.inputs:
        for axis, symbol in _symbols(x).items():
            if symbol and symbol not in batches and symbol not in names:
                names[symbol] = fresh(_space_name(x, axis) or f"{x.name}_{axis}")
    return names


def _replace_symbols(main: ir.Graph, names: Mapping[str, str]) -> None:
    """A symbol that has no new name is forgotten."""
    for value in values_in(main):
        if value.shape is not None and _symbols(value):
            value.shape = ir.Shape([n if isinstance(n, int) else names.get(n.value or "") for n in value.shape])


def _symbols(value: Value) -> dict[int, str]:
    return {axis: size.value or "" for axis, size in enumerate(value.shape or ()) if not isinstance(size, int)}


def _space_name(x: Value, axis: int) -> str | None:
    rank = len(x.shape or ())
    channels = convolved_axis(x) if rank in (4, 5) else None
    space = [place for place in range(1, rank) if place != channels]
    return _SPACE[space.index(axis) - len(space)] if channels and axis in space else None


def _batch_axes(graph: Graph, probe: "_Probe") -> list[str]:
    """The symbols of the first input's batch, and of the other inputs' that must equal it.

    An input's batch is its first axis, unless a recurrent layer takes that for time.
    """
    main = graph.model.graph
    sequences = (node.inputs[0] for node in main if node.op_type in ("GRU", "LSTM", "RNN"))
    times = {_symbols(x).get(0) for x in sequences if x is not None}
    inputs = sorted(filter(is_required, main.inputs), key=lambda x: -len(x.shape or ()))
    firsts = (_symbols(x).get(1 if (first := _symbols(x).get(0)) and first in times else 0) for x in inputs)
    candidates = list(filter(None, firsts))[:_MOST_PROBED_INPUTS]
    batches = candidates[:1]
    for symbol in candidates[1:]:
        same, other = (probe.sizes(dict.fromkeys(batches, _PROBES[0]) | {symbol: size}) for size in _PROBES)
        if same is not None and other is None:
            batches.append(symbol)
    return batches


class _Probe:
    """The graph's inputs have the symbols that they had when this was made."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._model = graph, b""
        self._symbols = {x.name: _symbols(x) for x in graph.model.graph.inputs}

    def following(self, symbols: Sequence[str], axes: set[Axis]) -> set[Axis]:
        """Those of the outputs' `axes` that have whatever size the symbols have."""

        def found(sizes: Callable[[Mapping[str, int]], Mapping[Axis, int | None] | None], left: set[Axis]) -> set[Axis]:
            for size in _PROBES:
                told = left and sizes(dict.fromkeys(symbols, size))
                left = {axis for axis in left if told and told.get(axis) == size}
            return left

        quick = found(self.sizes, axes)
        return quick | found(self._sizes_when_built, {(name, axis) for name, axis in axes - quick if axis < 2})

    def _sizes_when_built(self, given: Mapping[str, int]) -> dict[Axis, int | None] | None:
        """The builder follows sizes further, as through a loop, but takes longer."""
        shapes = {x: x.shape for x in self._graph.model.graph.inputs}
        try:
            for x, shape in shapes.items():
                numbers = {axis: given.get(symbol) for axis, symbol in self._symbols[x.name].items()}
                x.shape = shape and ir.Shape([numbers.get(axis, size) for axis, size in enumerate(shape)])
            outputs = replay(self._graph).outputs
        except RegraftError:
            return None
        finally:
            for x, shape in shapes.items():
                x.shape = shape
        return {(name, axis): size for name, spec in outputs.items() for axis, size in enumerate(spec.shape or ())}

    def sizes(self, given: Mapping[str, int]) -> dict[Axis, int] | None:
        """The size along each axis of each output, where it follows from these. None if they do not fit the graph."""
        self._model = self._model or without_weights(self._graph).SerializeToString()
        model = onnx.ModelProto.FromString(self._model)
        for x in model.graph.input:
            for axis, symbol in self._symbols.get(x.name, {}).items():
                if symbol in given:
                    x.type.tensor_type.shape.dim[axis].dim_value = given[symbol]
        try:
            outputs = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph.output
        except onnx.shape_inference.InferenceError:
            return None
        return {(y.name, axis): n.dim_value for y in outputs for axis, n in enumerate(y.type.tensor_type.shape.dim)}
