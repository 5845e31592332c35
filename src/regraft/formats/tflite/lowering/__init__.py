"""TFLite's front end. `flat_graph` makes one graph of the subgraphs, the driver walks it, and `ops` computes."""

import inspect
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, undecided_signature
from regraft.core.request import Request, Shape, TensorSpec
from regraft.core.source import Source
from regraft.core.text import counted
from regraft.formats.tflite import tflite_op
from regraft.formats.tflite.lowering import calls
from regraft.formats.tflite.lowering.flat_graph import FlatGraph
from regraft.formats.tflite.lowering.quantised_ops import QuantisedOps
from regraft.formats.tflite.lowering.variables import states_of
from regraft.formats.tflite.network import AUDIO_OPS, FLEX, Operator, TensorInfo, TfliteNetwork
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.passes.fusion import fuse
from regraft.lower.building import OpByOpFrontEnd, results_of
from regraft.lower.dataflow import Pruned, Write, prune
from regraft.lower.dataflow.list_writes import mark_uniform_writes, uniform_write
from regraft.lower.dataflow.regions import Regions
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.front_end import Obstacle, Plan, Updates
from regraft.lower.registry import Lowering, Registry, call, is_built_in, plugin_remedy
from regraft.lower.starting_values import starting_value


class TfliteFrontEnd(OpByOpFrontEnd):
    registry = tflite_op
    has_control_flow = True

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        network = source.network
        assert isinstance(network, TfliteNetwork)
        if network.served is None:
            raise undecided_signature(network.signatures)
        self._network, self._graph = network, FlatGraph(network, network.served)
        self._quantised = QuantisedOps(dequantised=request.dequantised)
        self.nodes, self.names = self._graph.nodes, self._graph.names
        self.inputs = {ref: self._type(self._graph.tensors[ref], fed=False) for ref in self._graph.inputs}
        self._fed = {self.find(name, fed=True) for name in request.inputs}

    @classmethod
    def op_names(cls) -> Collection[str]:
        return {*super().op_names(), *calls.HANDLERS, *AUDIO_OPS}

    def op_counts(self) -> Mapping[str, int]:
        return Counter(op.type for subgraph in self._network.subgraphs for op in subgraph.operators)

    # Names and types

    def find(self, name: str, *, fed: bool) -> Ref | None:
        return (None if fed else self._graph.fetched.get(name)) or self.names.get(name)

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return self._graph.outputs

    def declared_type(self, ref: Ref) -> TensorSpec:
        tensor = self._graph.tensors.get(ref)
        return TensorSpec() if tensor is None else self._type(tensor, fed=ref in self._fed)

    def likely_type(self, ref: Ref) -> TensorSpec:
        tensor = self._graph.tensors.get(ref)
        return TensorSpec() if tensor is None else self._type(tensor, fed=False)

    def _type(self, tensor: TensorInfo, *, fed: bool) -> TensorSpec:
        """In an older file a scalar and an unknown rank look alike, so what seems a scalar can be fed anything."""
        return TensorSpec(() if tensor.shape is None and not fed else tensor.shape, self._quantised.dtype(tensor))

    def is_computed(self, ref: Ref) -> bool:
        return ref not in self._graph.state and super().is_computed(ref)

    # State

    def updates(self, pruned: Pruned) -> Updates | None:
        """The state is each assigned variable that the outputs need, or that the update of such a variable needs."""
        tracer, last = pruned.guards.tracer, self._graph.state
        carried = {self.find(name, fed=True) for name in self.request.carried}
        outputs, unpinned = pruned.outputs, [x for x in last if x not in tracer.pins]
        state: dict[Ref, Ref] = {}
        while new := [x for x in unpinned if x not in state and (x in pruned.read or x in carried)]:
            state |= {variable: last[variable] for variable in new}
            pruned = prune(self.nodes, [*outputs, *state.values()], tracer.given, tracer.pins)
        return Updates(Regions(pruned.guards), outputs, state) if state else None

    def state_input(self, g: Builder, variable: Ref) -> tuple[str, Value]:
        name = self.name_of_input(variable)
        start = starting_value(self, variable, name)
        return name, g.input(name, start.dtype, self._state_shape(variable, start.shape), start)

    def _state_shape(self, variable: Ref, first: Shape) -> Shape:
        if (tensor := self._graph.tensors.get(variable)) is None:
            return first
        if tensor.is_variable and len(first) == 2 and self._may_change_batch():
            return None, first[1]
        return tensor.shape if tensor.shape and None in tensor.shape and len(tensor.shape) == len(first) else first

    def _may_change_batch(self) -> bool:
        """Whether an input's first size may be another than the one for which the file's states are made."""
        asked = {self.find(name, fed=True): spec.shape for name, spec in self.request.inputs.items()}
        shapes = {ref: asked.get(ref) or spec.shape or () for ref, spec in self.inputs.items()}
        return any(shape[:1] != self._graph.tensors[ref].allocated[:1] for ref, shape in shapes.items())

    # Ops

    def _lowering(self, node: Node) -> Lowering | None:
        """A plugin for TFLite comes before TensorFlow's registry."""
        op, own = self._graph.operators.get(node.name), self.lowerings.get(node.op)
        if own is None and op is not None and op.tensorflow_type:
            return self._tensorflow_lowerings.get(op.tensorflow_type)
        return own

    @cached_property
    def _tensorflow_lowerings(self) -> Mapping[str, Lowering]:
        return Registry.of("tensorflow").table(self.request.plugins)

    def obstacle(self, node: Node) -> Obstacle | None:
        if node.op == "Const" or self._lowering(node):
            return None
        op = self._graph.operators.get(node.name)
        is_private = op is not None and op.is_custom and not op.tensorflow_type
        reason = "it is a custom op, whose code the file does not hold" if is_private else "not supported"
        return Obstacle(reason, plugin_remedy("tflite_op", node.op))

    def refine(self, pruned: Pruned) -> Pruned:
        return mark_uniform_writes(pruned, FLEX)

    def write_of(self, node: Node) -> Write | None:
        return uniform_write(node, FLEX)

    def attributes(self, node: Node) -> Mapping[str, object]:
        """A plugin is the judge of its op's options, and TensorFlow's registry of a Flex op's."""
        op, lowering = self._graph.operators.get(node.name), self._lowering(node)
        return op.options if op and lowering and is_built_in(lowering) and not op.tensorflow_type else {}

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        if node.op == "Const":
            return [self._quantised.constant(g, self._graph.tensors[Ref(node.name)])]
        if (op := self._graph.operators.get(node.name)) is None:  # a lookup in a table
            return super().apply(g, node, inputs)
        places = (place for place, tensor in enumerate(op.inputs) if tensor is not None)
        real: list[Item | None] = [None] * len(op.inputs)
        for place, x in zip(places, inputs, strict=True):
            real[place] = self._quantised.real_input(g, op, place, x) if isinstance(x, Value) else x
        tensors, results = (*op.outputs, *states_of(op)), self._results(g, node, op, real)
        if len(results) < len(op.outputs):
            raise RegraftError(f"it has {counted(len(op.outputs), 'output')}, but gives {len(results)}")
        pairs = zip(tensors, results, strict=False)
        return [self._stored(g, op, tensor, y) if isinstance(y, Value) else y for tensor, y in pairs]

    def _results(self, g: Builder, node: Node, op: Operator, inputs: Sequence[Item | None]) -> list[Item | None]:
        lowering = self._lowering(node)
        assert lowering is not None
        if op.tensorflow_type and node.op not in self.lowerings:
            wrapped = replace(node, op=op.tensorflow_type)
            results = results_of(call(lowering, g, wrapped, *inputs))
            Registry.of("tensorflow").refuse_unread(wrapped, wrapped.attrs)
            return results
        facts = {"output_dtypes": [x.dtype for x in op.outputs], "inner_grids": self._quantised.inner_grids(op)}
        node = replace(node, attrs={**node.attrs, **facts})
        try:
            inspect.signature(lowering).bind(g, node, *inputs)
        except TypeError:
            raise RegraftError(f"it cannot take {counted(len(inputs), 'input')}") from None
        return results_of(call(lowering, g, node, *inputs))

    def _stored(self, g: Builder, op: Operator, tensor: TensorInfo, y: Value) -> Value:
        """The file knows the rank where ONNX's inference loses it."""
        if y.shape is None and tensor.shape:
            g.declare(y, (None,) * len(tensor.shape))
        return self._quantised.stored_result(g, op, tensor, y)

    def build(self, plan: Plan) -> Graph:
        graph = super().build(plan)
        fuse(graph)
        return graph
