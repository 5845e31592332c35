"""Lower TensorFlow graphs. `flat` makes one graph of a file, `lower.dataflow` walks it, and `ops` computes."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Request, Survey, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.tensorflow import ops  # noqa: F401 (importing them registers their ops)
from regraft.formats.tensorflow.lowering import list_ops, value_ops  # noqa: F401 (importing them registers their ops)
from regraft.formats.tensorflow.lowering.blockers import blockers
from regraft.formats.tensorflow.lowering.dilation import Dilations
from regraft.formats.tensorflow.lowering.effects import Effects, with_effects
from regraft.formats.tensorflow.lowering.flat_graph import FlatGraph
from regraft.formats.tensorflow.lowering.groups import check_groups
from regraft.formats.tensorflow.lowering.input_types import PLACEHOLDERS
from regraft.formats.tensorflow.lowering.likely_outputs import likely_outputs
from regraft.formats.tensorflow.lowering.table_ops import compare_strings, is_string_comparison
from regraft.formats.tensorflow.ops.spectra import complex_arithmetic, is_complex_arithmetic
from regraft.formats.tensorflow.reading.network import TensorFlowNetwork
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.passes.fusion import fuse
from regraft.lower import dataflow
from regraft.lower.dataflow import assertions
from regraft.lower.dataflow.tensor_lists import Item, TensorList
from regraft.lower.dataflow.traversal import reach
from regraft.lower.pins import cast_pin
from regraft.lower.registry import Lowering, tensorflow_op

# Attributes that only repeat what the inputs show.
_DESCRIPTIVE = frozenset(["Index", "N", "SrcT", "U", "dtype", "element_dtype", "index_type", "shape_type"])
_BY_DTYPE: tuple[tuple[Callable[..., bool], Lowering], ...] = (
    (is_complex_arithmetic, complex_arithmetic),
    (is_string_comparison, compare_strings),
)


def survey(source: Source, request: Request) -> Survey:
    use = _Use.of(source, request)
    graph, pruned = use.graph, use.pruned
    defaults = (Ref(name) for name, node in pruned.nodes.items() if node.op == "PlaceholderWithDefault")
    return Survey(
        inputs={
            name: graph.port(ref) if name in request.inputs else graph.likely_port(ref)
            for name, ref in use.inputs.items()
        },
        outputs=tuple(use.outputs),
        ops=dict(graph.ops),
        blockers=(*blockers(pruned, _lowerings(request)), *use.effects.blockers),
        optional={graph.name_of_input(ref): graph.port(ref) for ref in defaults},
    )


def lower(source: Source, request: Request) -> Graph:
    use = _Use.of(source, request)
    graph = _built(use, request)
    declared = {name: use.graph.likely_port(use.inputs[name]) for name in request.inputs}
    check_groups(graph, request, declared, partial(_built, use))
    return graph


def _built(use: "_Use", request: Request) -> Graph:
    g, lowerings = Builder(), _lowerings(request)
    given = {ref: g.constant(value) for ref, value in use.pins.items()}
    for name, ref in use.inputs.items():
        given[ref] = _input(g, name, use.graph.likely_port(ref), request.inputs.get(name, TensorSpec()))
    for name, variable in use.state.items():
        if Ref(variable) not in given:
            start = _starting_value(use.graph, variable, lowerings)
            given[Ref(variable)] = g.input(name, start.dtype, use.graph.state_shape(variable, start.shape), start)
    values = _walk(g, use.pruned, given, lowerings)
    own = {ref: value for ref, value in values.items() if not use.pruned.guards.tracer.nodes[ref.node].added}
    g.names.update((str(ref), value) for ref, value in own.items() if ref in use.pruned.read)
    outputs = {name: values[ref] for name, ref in use.outputs.items()}
    if use.effects.passed is not None:
        outputs = assertions.guard_outputs(g, outputs, values[use.effects.passed])
    state = {name: values[use.effects.state[variable]] for name, variable in use.state.items()}
    graph = g.finish({**use.on_the_way(own), **outputs} if request.every else outputs, state)
    fuse(graph)
    return graph


def _lowerings(request: Request) -> dict[str, Lowering]:
    return tensorflow_op.table(request.plugins) | assertions.LOWERINGS


def _walk(
    g: Builder, pruned: dataflow.Pruned, given: Mapping[Ref, Value], lowerings: Mapping[str, Lowering]
) -> dict[Ref, Value]:
    applier = _Applier(lowerings, list_ops.uniform_writes(pruned))
    return dataflow.walk(g, pruned, given, applier, applier.write)


def _starting_value(graph: FlatGraph, variable: str, lowerings: Mapping[str, Lowering]) -> Tensor:
    if isinstance(stored := graph.nodes[variable].attrs.get("value"), Tensor):
        return stored
    g, pruned = Builder(), dataflow.prune(graph.nodes, [Ref(variable)], ())
    value = None if blockers(pruned, lowerings) else g.known(_walk(g, pruned, {}, lowerings)[Ref(variable)])
    if value is None:
        raise RegraftError(
            f"{variable} is state, and its starting value cannot be worked out before the run",
            f"feed it: --input {variable}=FILE",
        )
    return Tensor.of(value)


@dataclass(frozen=True)
class _Use:
    """A request in the graph's own terms. `inputs` are those that it names, then any others that it needs."""

    graph: FlatGraph
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    pins: Mapping[Ref, Array]
    effects: Effects

    @classmethod
    def of(cls, source: Source, request: Request) -> "_Use":
        assert isinstance(source.network, TensorFlowNetwork)
        source.network.require_decided(request.outputs)
        graph = FlatGraph.of(source.network)
        named = _distinct(graph, [*request.inputs, *request.pins])
        pins = {named[name]: cast_pin(name, x, graph.port(named[name]).dtype) for name, x in request.pins.items()}
        inputs = {name: named[name] for name in request.inputs}
        outputs = {name: graph.tensor(name, fed=False) for name in request.outputs or graph.signature.outputs}
        outputs = outputs or {str(ref): ref for ref in likely_outputs(graph, inputs.values())}
        # A signature whose inputs all have defaults would otherwise be a constant.
        sources = list(graph.inputs) if inputs else [*graph.inputs, *graph.only_defaults]
        pruned = dataflow.prune(graph.nodes, list(outputs.values()), {*sources, *named.values()}, pins)
        # A cut goes past the inputs before it, and so past the assertions on them.
        cut = any(ref not in sources and graph.is_computed(ref) for ref in named.values())
        unfed = [ref for ref in sources if cut and ref not in pruned.read and ref not in named.values()]
        carried = [node.name for node in pruned.guards.order if graph.name_of_state(node.name) in request.carried]
        effects = with_effects(pruned, carried, unfed)
        outputs, pruned = dict(zip(outputs, effects.outputs, strict=True)), effects.pruned
        for ref in pruned.read:
            if ref.node in pruned.nodes and pruned.nodes[ref.node].op in PLACEHOLDERS:
                raise RegraftError(f"{ref.node} is a placeholder, and has no output {ref.slot}")
        others = [ref for ref in sources if ref in pruned.read and ref not in named.values()]
        return cls(graph, inputs | {graph.name_of_input(ref): ref for ref in others}, outputs, pins, effects)

    @property
    def pruned(self) -> dataflow.Pruned:
        return self.effects.pruned

    @property
    def state(self) -> dict[str, str]:
        """The variables that are kept between calls, by the names of their inputs."""
        fed = {ref: name for name, ref in self.inputs.items()}
        return {fed.get(Ref(name), self.graph.name_of_state(name)): name for name in self.effects.state}

    def on_the_way(self, values: Mapping[Ref, Value]) -> dict[str, Value]:
        readers: dict[str, list[str]] = {}
        for name, refs in self.pruned.inputs.items():
            for ref in refs:
                readers.setdefault(ref.node, []).append(name)
        varying = reach((ref.node for ref in self.inputs.values()), lambda name: readers.get(name, ()))
        ends = {*self.inputs.values(), *self.outputs.values()}
        wanted = (ref for ref in values if ref.node in varying and ref in self.pruned.read and ref not in ends)
        return {str(ref): values[ref] for ref in wanted if str(ref) not in self.outputs and str(ref) not in self.inputs}


def _distinct(graph: FlatGraph, names: Iterable[str]) -> dict[str, Ref]:
    spellings: dict[Ref, str] = {}
    for name in names:
        if (first := spellings.setdefault(graph.tensor(name, fed=True), name)) != name:
            raise RegraftError(f"{first} and {name} are one tensor, and it is given twice")
    return {name: ref for ref, name in spellings.items()}


def _input(g: Builder, name: str, declared: TensorSpec, asked: TensorSpec) -> Value:
    shape = declared.shape if asked.shape is None else asked.shape
    return g.input(name, declared.dtype or asked.dtype or np.dtype(np.float32), shape)


@dataclass(frozen=True)
class _Applier:
    lowerings: Mapping[str, Lowering]
    uniform: Collection[str]
    dilations: Dilations = field(default_factory=Dilations)

    def __call__(self, g: Builder, node: Node, *inputs: Item) -> Any:
        if not list_ops.takes_lists(node.op) and any(isinstance(x, TensorList) for x in inputs):
            raise RegraftError("it is not supported on a list of tensors")
        node = replace(node, uniform=node.name in self.uniform, read=set())
        lowering = next((own for fits, own in _BY_DTYPE if fits(g, node, *inputs)), self.lowerings[node.op])
        results = lowering(g, node, *inputs)
        if unread := [name for name in node.attrs if name not in node.read and not _is_descriptive(name)]:
            raise RegraftError(f"the attribute {unread[0]}={node.attrs[unread[0]]} is not supported")
        return self.dilations.improved(g, node, inputs, results)

    def write(self, node: Node) -> dataflow.Write | None:
        return list_ops.as_write(node) if node.name in self.uniform else None


def _is_descriptive(attribute: str) -> bool:
    return attribute.startswith(("_", "T")) or attribute in _DESCRIPTIVE
