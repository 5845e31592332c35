"""An ONNX file is run as it is, at its own opset: it is only cut where the request says. Writers get `standardise`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

import onnx
import onnx_ir as ir

from regraft.core.errors import RegraftError, nearest
from regraft.core.request import Blocker, Request, Shape, Survey, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.onnx.lowering.loading import load
from regraft.formats.onnx.lowering.shapes import forget_sizes, infer_again, is_within
from regraft.formats.onnx.reading import OnnxNetwork
from regraft.graph.common import Graph, Value, onnx_type, spec_of, subgraphs
from regraft.graph.initialisers import initialiser
from regraft.graph.passes.standard_opset import standardise
from regraft.lower.pins import cast_pin

_OLDEST_RUN = 7
_RUNTIME_DOMAINS = ("ai.onnx.ml", "com.microsoft")


def survey(source: Source, request: Request) -> Survey:
    assert isinstance(source.network, OnnxNetwork)
    model = load(source)
    cut = _Cut(model.graph, request)
    unknown: dict[str, list[str]] = {}
    for node in cut.nodes:
        known = node.domain in _RUNTIME_DOMAINS if node.domain else onnx.defs.has(node.op_type)
        if not known and node.op_identifier() not in model.functions:
            unknown.setdefault(node.op_type, []).append(node.name or node.outputs[0].name or "")
    remedy = "fetch the tensors before it with --fetch, or feed those after it with --input"
    return Survey(
        inputs={value.name or "": spec_of(value) for value in cut.inputs},
        outputs=tuple(value.name or "" for value in cut.outputs),
        ops=Counter(node.op_type for node in model.graph.all_nodes()) + Counter(Constant=source.network.lifted),
        blockers=tuple(Blocker(op, tuple(nodes), "a custom op", remedy) for op, nodes in unknown.items()),
        optional={value.name or "": spec_of(value) for value in cut.optional},
    )


def lower(source: Source, request: Request) -> Graph:
    model = load(source)
    main, cut = model.graph, _Cut(model.graph, request)
    fed = {value: _feed(value, request) for value in [*cut.inputs, *cut.pinned]}
    changed = [(old, new) for old, new in fed.items() if not is_within(new, old) or _is_fixed(old)]
    reshaped = any(new.shape != old.shape for old, new in fed.items())
    _apply(main, cut, fed, request.every)
    names = {value.name or "": value for value in main.inputs} | {y.name: y for n in main for y in n.outputs if y.name}
    graph = Graph(model, names, unchanged=True, overridable=cut.optional)
    if changed:
        forget_sizes(main, ranks_too=any(_rank(old) != _rank(new) for old, new in changed))
    if changed or reshaped:
        infer_again(graph, strict=bool(changed))
    if _has_retired_ops(model):
        with suppress(RegraftError):  # it can still be copied as it is
            return standardise(graph)
    return graph


def _apply(main: ir.Graph, cut: "_Cut", fed: Mapping[Value, Value], every: bool) -> None:
    """Leave only the nodes and the initialisers of the cut. `fed` has the new value for each of its inputs and pins."""
    main.outputs.clear()
    main.inputs.clear()
    for old, new in fed.items():
        old.replace_all_uses_with(new)
        if old.is_initializer():
            del main.initializers[old.name or ""]
        old.name = f"{old.name}/unused"
    nodes, values = set(cut.nodes), {*cut.reached, *cut.optional}
    main.remove([node for node in main if node not in nodes])
    for name in [name for name, value in main.initializers.items() if value not in values]:
        del main.initializers[name]
    for value in cut.pinned:
        main.register_initializer(fed[value])
    main.inputs.extend(fed[value] for value in cut.inputs)
    outputs = [fed.get(value, value) for value in cut.outputs]
    inner = [value for value in _dependent(main) if value not in outputs] if every else []
    main.outputs.extend([*inner, *outputs])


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


class _Cut:
    """The part of a graph between what is fed and what is fetched."""

    def __init__(self, graph: ir.Graph, request: Request) -> None:
        values = {value.name: value for node in graph for value in node.outputs if value.name}
        values |= {value.name or "": value for value in (*graph.inputs, *graph.initializers.values())}
        for name in (*request.inputs, *request.outputs, *request.pins):
            if name not in values:
                raise RegraftError(f"the graph has no tensor {name}", nearest(name, values))
        self.outputs = [values[name] for name in request.outputs] or list(graph.outputs)
        self.pinned = [values[name] for name in request.pins]
        given = [values[name] for name in request.inputs]
        self.reached: set[Value] = set()
        pending, ends, needed = list(self.outputs), {*given, *self.pinned}, set()
        while pending:
            value = pending.pop()
            node = None if value in self.reached or value in ends else value.producer()
            self.reached.add(value)
            if node is not None and node.graph is graph and node not in needed:
                needed.add(node)
                pending += _reads(node)
        self.nodes = [node for node in graph if node in needed]
        whole = not request.outputs and all(value.is_graph_input() for value in given)
        own = [x for x in graph.inputs if whole or x in self.reached]
        required = [x for x in own if x.const_value is None]
        self.inputs = [value for value in dict.fromkeys([*required, *given]) if value not in self.pinned]
        self.optional = [x for x in own if x.const_value is not None and x not in ends]


def _reads(node: ir.Node) -> list[Value]:
    inner = [x for graph in subgraphs(node) for user in graph.all_nodes() for x in user.inputs]
    return [x for x in (*node.inputs, *inner) if x is not None]


def _feed(old: Value, request: Request) -> Value:
    name = old.name or ""
    if name in request.pins:
        cast = cast_pin(name, request.pins[name], spec_of(old).dtype)
        return initialiser(Tensor.of(cast), name=name)
    port = request.inputs.get(name, TensorSpec())
    kind = old.type or (None if port.dtype is None else ir.TensorType(onnx_type(port.dtype)))
    if kind is None:
        raise RegraftError(f"{name} is not a tensor of a known type, so it cannot be fed")
    shape = old.shape if port.shape is None else _named_shape(name, port.shape, old.shape)
    return Value(name=name, type=kind, shape=shape)


def _named_shape(name: str, asked: Shape, declared: ir.Shape | None) -> ir.Shape:
    """A dynamic size keeps the name that the file gives it, or gets one, by which inference follows it."""
    own = list(declared) if declared is not None and len(declared) == len(asked) else [0] * len(asked)
    names = [size if isinstance(size, ir.SymbolicDim) else f"{name}_{axis}" for axis, size in enumerate(own)]
    return ir.Shape([dynamic if size is None else size for size, dynamic in zip(asked, names, strict=True)])


def _dependent(graph: ir.Graph) -> Iterator[Value]:
    found = set(graph.inputs)
    for node in graph:
        if not found.isdisjoint(_reads(node)):
            found.update(node.outputs)
            yield from (y for y in node.outputs if y.name and y.uses() and isinstance(y.type, ir.TensorType | None))
