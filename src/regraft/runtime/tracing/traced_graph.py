"""Run a graph with every inner tensor fetched, or with its outputs alone."""

import re
import time
from collections.abc import Container, Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.tensor import Tensor
from regraft.graph import layout
from regraft.graph.common import Graph, Value, attributes_of, layer_of, subgraphs
from regraft.graph.initialisers import tensor_of
from regraft.graph.passes.ort_workarounds import apply_workarounds
from regraft.graph.passes.ort_workarounds.sigmoid_tails import spelt_sigmoid
from regraft.runtime.session import Session
from regraft.runtime.tracing.step_graph import Label, Step, StepGraph
from regraft.runtime.tracing.step_runner import StepRunner
from regraft.runtime.tracing.trace import Trace


class TracedGraph:
    """`graph` was built for `specs` with `every` tensor, which names them. `outputs` are those that are really wanted.

    Without its `inner` tensors it can only `run`, in far less memory. Inputs that have a default count as stored.
    """

    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, TensorSpec],
        outputs: Sequence[str],
        providers: Sequence[str],
        inner: bool,
    ) -> None:
        graph = apply_workarounds(graph)
        model, main = graph.model, graph.model.graph
        if model.functions:
            InlinePass()(model)
        labels = _onnx_labels(graph) if graph.unchanged else _source_labels(graph)
        given = {value.name: value for value in main.outputs}
        wanted = [given[graph.renamed.get(name, name)] for name in outputs]
        main.outputs.clear()
        main.outputs.extend(wanted)
        if graph.unchanged:
            _forget_shapes(main)
        else:
            RemoveUnusedNodesPass()(model)  # the views in the source's layout
        steps = _steps([node for node in main if node.op_type != "Constant" or node.outputs[0] in wanted])
        stored = _stored(main) | graph.defaults
        origins = {name: origin for name, value in main.initializers.items() if (origin := value.meta.get("origin"))}
        names = (value.name or "" for value in wanted)
        self.step_graph = StepGraph(graph.inputs, names, labels, steps, stored, origins)
        if inner:
            _fetch_too(main, self.step_graph.varying)
        self._shapes, self._any_shapes = {name: spec.shape for name, spec in specs.items()}, graph.unchanged
        self._session = Session(Graph(model, {}, unchanged=True), providers, optimise=False)
        self._evaluate = StepRunner(model.opset_imports, model.ir_version, providers)

    def was_built_for(self, specs: Mapping[str, TensorSpec]) -> bool:
        return self._shapes == {name: spec.shape for name, spec in specs.items()}

    def takes(self, specs: Mapping[str, TensorSpec]) -> bool:
        """An ONNX file's own graph is the same for all shapes, while a lowering may build on them."""
        return self._any_shapes or self.was_built_for(specs)

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        start = time.perf_counter()
        values = {**arrays, **self._session.run(arrays)}
        self._evaluate.traced_seconds = max(self._evaluate.traced_seconds, time.perf_counter() - start)
        return Trace(self.step_graph, values, self._evaluate)

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        results = self._session.run(arrays)
        return {name: results[name] for name in self.step_graph.outputs}


def _fetch_too(main: ir.Graph, names: Container[str]) -> None:
    named = (value for node in main for value in node.outputs if (value.name or "") in names)
    main.outputs.extend([x for x in named if x not in main.outputs and isinstance(x.type, ir.TensorType | None)])


def _forget_shapes(main: ir.Graph) -> None:
    """So that one session serves every size of input."""
    for value in (*main.inputs, *(value for node in main.all_nodes() for value in node.outputs)):
        if value.const_value is None:
            value.shape = None


def _steps(nodes: Sequence[ir.Node]) -> list[Step]:
    """A sigmoid that a workaround has spelt out is one step, so that it is still known to saturate."""
    spelt = {node: found for node in nodes if (found := spelt_sigmoid(node))}
    hidden = {each for _, inner in spelt.values() for each in inner}
    steps = {node: _step(node) for node in nodes if node not in hidden}
    steps |= {node: Step("Sigmoid", (x.name or "",), steps[node].outputs) for node, (x, _) in spelt.items()}
    return list(steps.values())


def _step(node: ir.Node) -> Step:
    inside = [user for graph in subgraphs(node) for user in graph.all_nodes()]
    captured = dict.fromkeys(x for user in inside for x in user.inputs if x is not None and x.graph is node.graph)
    inputs = tuple("" if x is None else x.name or "" for x in (*node.inputs, *captured))
    outputs = tuple(value.name or "" for value in node.outputs)
    return Step(node.op_type, inputs, outputs, attributes_of(node), len(captured), node.domain)


def _stored(main: ir.Graph) -> dict[str, Tensor]:
    stored = {name: tensor for name, value in main.initializers.items() if (tensor := tensor_of(value)) is not None}
    for node in main:
        if node.op_type == "Constant":
            if (constant := ir.convenience.get_const_tensor(node.outputs[0])) is None:
                raise RegraftError(f"{node.name}: sparse constants are not supported")
            stored[node.outputs[0].name or ""] = Tensor.of(constant.numpy())
    return stored


def _source_labels(graph: Graph) -> dict[str, Label]:
    """A tensor that the source cannot fetch, such as a blob before an in-place layer, goes by its layer's name."""
    main = graph.model.graph
    known: dict[Value, tuple[str, tuple[int, ...] | None]] = {}
    for name, value in graph.names.items():
        known.setdefault(value, (name, None))
        if (base := layout.under(value)) is not None and base.shape is not None:
            known.setdefault(base, (name, layout.to_last(len(base.shape))))
    last = {layer_of(node): node for node in main if not node.meta.get("view")}
    labels = {value.name or "": Label(value.name or "", value.name or "", "input") for value in main.inputs}
    for node in main:
        layer = layer_of(node)
        for value in node.outputs:
            name, axes = known.get(value, (layer.name, None))
            inner = value not in known and last.get(layer) is not node
            labels[value.name or ""] = Label(name, layer.name, layer.type, axes, inner)
    return labels


def _onnx_labels(graph: Graph) -> dict[str, Label]:
    main = graph.model.graph
    labels = {value.name or "": Label(value.name or "", value.name or "", "input") for value in main.inputs}
    for node in main:
        for name in (value.name or "" for value in node.outputs):
            labels[name] = Label(name, _module(node) or _owner(node) or node.name or name, node.op_type)
    return labels


def _owner(node: ir.Node) -> str:
    """The module that its weight is named after."""
    names = (value.name or "" for value in node.inputs if value is not None and value.is_initializer())
    return next((name.removesuffix(".weight") for name in names if name.endswith(".weight")), "")


def _module(node: ir.Node) -> str:
    """The PyTorch module that a node came from, if the exporter says."""
    if scopes := re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", "")):
        return str(scopes[-2]) if len(scopes) > 1 else ""
    parts = (node.name or "").split("/")
    if parts[0] or not parts[-1].startswith(node.op_type):
        return ""
    path: list[str] = []
    for part in parts[1:-1]:  # a container's children repeat its name: /layer1/layer1.0/conv1/Conv
        path += [part[len(path[-1]) + 1 :] if path and part.startswith(f"{path[-1]}.") else part]
    return ".".join(path)
