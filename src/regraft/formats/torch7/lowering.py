"""Torch7's front end. `tracing` makes nodes of the modules, and `ops` has a function for each class."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.core.request import Request, Shape, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.containers import CONTAINERS
from regraft.formats.torch7.module import Module
from regraft.formats.torch7.reading import Net
from regraft.formats.torch7.serialisation import Storage, Table
from regraft.formats.torch7.tracing import Trace
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.building import OpByOpFrontEnd, results_of
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.front_end import Obstacle
from regraft.lower.registry import call, plugin_remedy

_KEEPS_CHANNELS = re.compile(
    r".*(Constant|Copy|Dropout|Inception|Normalization|Pooling|ReLU|Spatial.*Padding|UpSampling.*)"
)
_TAKES_INDICES = ("nn.LookupTable", "nn.OneHot")


class Torch7FrontEnd(OpByOpFrontEnd):
    registry = torch7_layer

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, Net)
        self._net, self._float = source.network, _float_type(source.network)
        first_names = source.weights.first_names
        self._weight_names = {x: first_names.get(name, name) for name, x in source.weights.items()}
        self._weights: dict[tuple[Builder, str], Value] = {}
        self._probe: _Probe | None = None
        self._trace = Trace(self.lowerings, [*request.inputs, *request.pins, *request.outputs], self._slices)
        self._trace.follow(source.network.root)
        self.nodes, self.names = self._trace.nodes, self._trace.names
        self.inputs = {ref: self.declared_type(ref) for ref in self._trace.inputs.values()}

    @classmethod
    def op_names(cls) -> Collection[str]:
        return {*super().op_names(), *CONTAINERS}

    def op_counts(self) -> Mapping[str, int]:
        return Counter(module.kind for module in self._net.modules.values())

    def layer_of(self, node: Node) -> tuple[str, str]:
        return node.name, node.original_op or node.op

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return self._trace.outputs

    def _reader(self, ref: Ref) -> Node | None:
        return next((node for node in self._trace.nodes.values() if ref in node.inputs and not node.added), None)

    def declared_type(self, ref: Ref) -> TensorSpec:
        reader = self._reader(ref)
        is_index = reader and (reader.op in _TAKES_INDICES or (reader.op == "nn.Index" and reader.inputs[0] != ref))
        return TensorSpec(None, np.dtype(np.int64) if is_index else self._float)

    def likely_type(self, ref: Ref) -> TensorSpec:
        """The file has no input shape. The first layer with weights tells much of it, and so may a saved gradient."""
        first = reader = self._reader(ref)
        while reader and not (shape := _shape_taken(self._trace.modules[reader.name])):
            reader = self._reader(Ref(reader.name)) if _KEEPS_CHANNELS.fullmatch(reader.op) else None
        if not reader:
            shape = _gradient_shape(self._trace.modules[first.name], first.inputs.index(ref)) if first else None
        return TensorSpec(shape, self.declared_type(ref).dtype)

    def obstacle(self, node: Node) -> Obstacle | None:
        if node.added or node.op in self.lowerings:
            return None
        plugin = plugin_remedy("torch7_layer", node.op)
        return Obstacle("this class is unknown, and the file does not hold its code", plugin)

    def attributes(self, node: Node) -> Mapping[str, object]:
        return {}

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        if node.added:
            latest, old = (x for x in inputs if isinstance(x, Value))
            return [g.op("Reshape", latest, g.ints(g.sizes(old)))]
        module = self._module(g, self._trace.modules[node.name], inputs[0])
        results = results_of(call(self.lowerings[node.op], g, module, *inputs))
        if len(results) != node.attrs.get("count", len(results)):
            raise RegraftError(f"it gives {len(results)} tensors, where {node.attrs['count']} are needed")
        return results

    def _module(self, g: Builder, table: Table, x: Item) -> Module:
        """Weights take the type of the input `x`, as they would from the `:float()` that a mixed network needs."""

        def value_of(tensor: Tensor) -> Value:
            if (name := self._weight_names.get(tensor)) is None:
                return g.constant(tensor.numpy())
            if (g, name) not in self._weights:
                self._weights[g, name] = g.weight(tensor, name)
            if isinstance(x, Value) and g.dtype(x).kind == tensor.dtype.kind == "f":
                return g.cast(self._weights[g, name], g.dtype(x))
            return self._weights[g, name]

        return Module(g, table.kind, table.fields, value_of)

    def _slices(self, node: Node, table: Table) -> int | None:
        """How many tensors a SplitTable gives depends on a shape, so the nodes before it are built on the side."""
        if self._probe is None or self._probe.nodes is not self._trace.nodes:
            self._probe = _Probe(self._trace.nodes)
        g, values = self._probe.g, self._probe.values
        for name, ref in self._trace.names.items():
            asked = self.request.inputs.get(name, TensorSpec()).shape
            if name in self.request.pins:
                values[ref] = g.constant(self.request.pins[name], self._float)
            elif asked is not None or (name in self._trace.inputs and ref not in values):
                likely = self.likely_type(ref)
                values[ref] = g.input(name, likely.dtype or self._float, likely.shape if asked is None else asked)
        for earlier in islice(self._trace.nodes.values(), self._probe.built, len(self._trace.nodes) - 1):
            with suppress(RegraftError), g.layer(*self.layer_of(earlier)):  # the real build reports what fails
                results = self.apply(g, earlier, [values[ref] for ref in earlier.inputs])
                values |= {Ref(earlier.name, at): y for at, y in enumerate(results) if isinstance(y, Value)}
        self._probe.built = len(self._trace.nodes) - 1
        with suppress(RegraftError), g.layer(*self.layer_of(node)):
            return g.shape(x := values[node.inputs[0]])[self._module(g, table, x).axis(x, "dimension")]
        return None


class _Probe:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes, self.g, self.built = nodes, Builder(), 0
        self.values: dict[Ref, Value] = {}


def _float_type(net: Net) -> DType:
    """That of the weights, or else of the results that were saved."""
    for key in ("weight", "running_mean", "bias", "output"):
        for module in net.modules.values():
            if isinstance(tensor := module.fields.get(key), Tensor) and tensor.dtype.kind == "f":
                return tensor.dtype
    return np.dtype(np.float32)


def _shape_taken(module: Table) -> Shape | None:
    fields = module.fields
    if isinstance(planes := fields.get("nInputPlane"), int):
        return None, planes, *[None] * (3 if "Volumetric" in module.kind else 2)
    if isinstance(width := fields.get("inputFrameSize"), int) and not fields.get("featFirst"):
        return None, None, width
    if module.kind == "nn.Linear" and isinstance(weight := fields.get("weight"), Tensor):
        return None, weight.shape[-1]
    if module.kind == "nn.Reshape" and isinstance(size := fields.get("size"), Storage) and size.dtype.kind == "i":
        return None, *(n if n > 0 else None for n in size.whole().numpy().tolist())
    return (None, None) if module.kind == "nn.LookupTable" else None


def _gradient_shape(module: Table, position: int) -> Shape | None:
    saved = module.table("gradInput").fields.get(position + 1, module.fields.get("gradInput"))
    return saved.shape if isinstance(saved, Tensor) and saved.size else None
