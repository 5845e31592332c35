"""An ONNX file is run as it is, at its own opset: it is only cut where the request says. Writers get `standardise`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import onnx
import onnx_ir as ir

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import Request, Shape, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.onnx.lowering.loading import load
from regraft.formats.onnx.lowering.shapes import check_fit, forget_sizes, infer_again, is_within
from regraft.formats.onnx.reading import OnnxNetwork
from regraft.graph.common import Graph, Value, onnx_type, spec_of, subgraphs
from regraft.graph.initialisers import initialiser
from regraft.graph.passes.standard_opset import standardise
from regraft.lower.front_end import FrontEnd, Obstacle, Plan
from regraft.lower.planning import tensors_on_the_way

_OLDEST_RUN = 7
_RUNTIME_DOMAINS = ("ai.onnx.ml", "com.microsoft")


class OnnxFrontEnd(FrontEnd):
    """The driver's nodes are only the edges of the main graph. Each is named after its first output."""

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        self._model = load(source)
        main = self._model.graph
        self._originals = {name: node for node in main if (name := next((y.name for y in node.outputs if y.name), ""))}
        self._values = {Ref(x.name or ""): x for x in (*main.inputs, *main.initializers.values())}
        for name, node in self._originals.items():
            self._values |= {Ref(name, slot): y for slot, y in enumerate(node.outputs) if y.name}
        refs = {value: ref for ref, value in self._values.items()}
        self.names = {value.name or "": ref for value, ref in refs.items()}
        self.inputs = {refs[x]: spec_of(x) for x in main.inputs if x.const_value is None}
        self.nodes = {name: Node(name, "", added=True) for name in main.initializers} | {
            name: Node(name, node.op_type, tuple(refs[x] for x in _reads(node) if x in refs))
            for name, node in self._originals.items()
        }

    def op_counts(self) -> Mapping[str, int]:
        assert isinstance(self.source.network, OnnxNetwork)
        ops = Counter(node.op_type for node in self._model.graph.all_nodes())
        return ops + Counter(Constant=self.source.network.lifted)

    def layer_of(self, node: Node) -> tuple[str, str]:
        return self._originals[node.name].name or node.name, node.op

    def declared_type(self, ref: Ref) -> TensorSpec:
        return spec_of(self._values[ref])

    def needed_inputs(self, named: Collection[Ref], read: Collection[Ref]) -> Iterable[Ref]:
        return super().needed_inputs(named, self.inputs if self._is_whole(named) else read)

    def optional_inputs(self, plan: Plan) -> Iterable[Ref]:
        named = {*plan.inputs.values(), *plan.pins}
        defaults = (Ref(x.name or "") for x in self._model.graph.inputs if x.const_value is not None)
        whole = self._is_whole(named)
        return [ref for ref in defaults if ref not in named and (whole or ref in plan.pruned.read)]

    def _is_whole(self, named: Collection[Ref]) -> bool:
        """A model that is not cut keeps its interface, with any inputs that nothing reads."""
        return not self.request.outputs and not any(ref.node in self._originals for ref in named)

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return {y.name or "": self.names[y.name or ""] for y in self._model.graph.outputs}

    def obstacle(self, node: Node) -> Obstacle | None:
        if node.added or (own := self._originals[node.name]).op_identifier() in self._model.functions:
            return None
        known = own.domain in _RUNTIME_DOMAINS if own.domain else onnx.defs.has(own.op_type)
        return None if known else Obstacle("a custom op")

    def build(self, plan: Plan) -> Graph:
        main, optional = self._model.graph, [self._values[ref] for ref in self.optional_inputs(plan)]
        fed = {self._values[ref]: _input(self._values[ref], plan.request) for ref in plan.inputs.values()}
        fed |= {
            self._values[x]: initialiser(Tensor.of(pin), name=self.name_of_input(x)) for x, pin in plan.pins.items()
        }
        changed = [(old, new) for old, new in fed.items() if not is_within(new, old) or _is_fixed(old)]
        reshaped = any(new.shape != old.shape for old, new in fed.items())
        self._cut(plan, fed, optional)
        names = {x.name or "": x for x in main.inputs} | {y.name: y for node in main for y in node.outputs if y.name}
        graph = Graph(self._model, names, unchanged=True, overridable=optional)
        if changed:
            forget_sizes(main, ranks_too=any(_rank(old) != _rank(new) for old, new in changed))
        elif reshaped:
            self._check_dynamic_sizes(graph, fed.values())
        if changed or reshaped:
            infer_again(graph, strict=bool(changed), fed=fed.values())
        if _has_retired_ops(self._model):
            with suppress(RegraftError):  # it can still be copied as it is
                return standardise(graph)
        return graph

    def _check_dynamic_sizes(self, graph: Graph, fed: Iterable[Value]) -> None:
        """Sizes that the file leaves dynamic must fit too, except in a branch, which may never be taken."""
        if any(self._model.graph.subgraphs()) or self._model.functions:
            return
        try:
            check_fit(graph, fed)
        except RegraftError as misfit:
            try:
                check_fit(Graph(load(self.source), {}, unchanged=True), ())
            except RegraftError:  # ONNX's inference finds fault with some files that run
                return
            raise misfit

    def _cut(self, plan: Plan, fed: Mapping[Value, Value], optional: Collection[Value]) -> None:
        """Leave only what the plan needs. `fed` has the new value for each of its inputs and pins."""
        main, outputs = self._model.graph, self._outputs(plan)
        main.outputs.clear()
        main.inputs.clear()
        for old, new in fed.items():
            old.replace_all_uses_with(new)
        kept = {self._originals.get(name) for name in plan.pruned.nodes}
        main.remove([node for node in main if node not in kept])
        for name, value in list(main.initializers.items()):
            if name not in plan.pruned.nodes and value not in optional:
                del main.initializers[name]
        for old, new in fed.items():
            old.name = f"{old.name}/unused"
            if new.const_value is None:
                main.inputs.append(new)
            else:
                main.register_initializer(new)
        main.outputs.extend(fed.get(value, value) for value in outputs)

    def _outputs(self, plan: Plan) -> list[Value]:
        inner = tensors_on_the_way(self, plan, self._values).values() if plan.request.every else ()
        tensors = [self._values[ref] for ref in inner if isinstance(self._values[ref].type, ir.TensorType | None)]
        return [*tensors, *(self._values[ref] for ref in plan.outputs.values())]


def _is_fixed(value: Value) -> bool:
    """Whether the file's shapes may rest on its values."""
    node = value.producer()
    return not value.is_graph_input() if node is None else node.op_type == "Constant"


def _rank(value: Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def _has_retired_ops(model: ir.Model) -> bool:
    """ONNX Runtime runs no op in a form that opset 7 had already replaced."""
    version = model.opset_imports.get("", _OLDEST_RUN)
    ops = {node.op_type for node in model.graph.all_nodes() if not node.domain} if version < _OLDEST_RUN else ()
    current = (onnx.defs.get_schema(op, _OLDEST_RUN) for op in ops if onnx.defs.has(op, _OLDEST_RUN))
    return any(schema.since_version > version for schema in current)


def _reads(node: ir.Node) -> list[Value]:
    inner = [x for graph in subgraphs(node) for user in graph.all_nodes() for x in user.inputs]
    return [x for x in (*node.inputs, *inner) if x is not None]


def _input(old: Value, request: Request) -> Value:
    name = old.name or ""
    asked = request.inputs.get(name, TensorSpec())
    kind = old.type or (None if asked.dtype is None else ir.TensorType(onnx_type(asked.dtype)))
    if kind is None:
        raise RegraftError(f"{name} is not a tensor of a known type, so it cannot be fed")
    shape = old.shape if asked.shape is None else _named_shape(name, asked.shape, old.shape)
    return Value(name=name, type=kind, shape=shape)


def _named_shape(name: str, asked: Shape, declared: ir.Shape | None) -> ir.Shape:
    """A dynamic size keeps the name that the file gives it, or gets one, by which inference follows it."""
    own = list(declared) if declared is not None and len(declared) == len(asked) else [0] * len(asked)
    names = [size if isinstance(size, ir.SymbolicDim) else f"{name}_{axis}" for axis, size in enumerate(own)]
    return ir.Shape([dynamic if size is None else size for size, dynamic in zip(asked, names, strict=True)])
