"""An ONNX file is run as it is, at its own opset: it is only cut where the request says. Writers get `standardise`."""

from collections import Counter
from collections.abc import Iterator

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError, nearest
from regraft.core.request import Blocker, Port, Request, Survey
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.onnx import OnnxNetwork
from regraft.graph.common import Graph, Origin, Value, onnx_type, port_of, subgraphs
from regraft.graph.initialisers import initialiser, role_by_name
from regraft.lower.onnx.checking import check
from regraft.lower.pins import cast_pin

_STANDARD = ("", "ai.onnx")
_RUNTIME_DOMAINS = ("ai.onnx.ml", "com.microsoft")


def survey(source: Source, request: Request) -> Survey:
    model = _model(source)
    cut = _Cut(model.graph, request)
    unknown: dict[str, list[str]] = {}
    for node in cut.nodes:
        known = onnx.defs.has(node.op_type) if node.domain in _STANDARD else node.domain in _RUNTIME_DOMAINS
        if not known and node.op_identifier() not in model.functions:
            unknown.setdefault(node.op_type, []).append(node.name or node.outputs[0].name or "")
    remedy = "fetch the tensors before it with --fetch, or feed those after it with --input"
    return Survey(
        inputs={value.name or "": port_of(value) for value in cut.inputs},
        outputs=tuple(value.name or "" for value in cut.outputs),
        ops=Counter(node.op_type for node in model.graph.all_nodes()),
        blockers=tuple(Blocker(op, tuple(nodes), "a custom op", remedy) for op, nodes in unknown.items()),
    )


def lower(source: Source, request: Request) -> Graph:
    model = _model(source)
    main, cut = model.graph, _Cut(model.graph, request)
    main.outputs.clear()
    main.inputs.clear()
    fed = {value: _feed(value, request) for value in [*cut.inputs, *cut.pinned]}
    for old, new in fed.items():
        old.replace_all_uses_with(new)
        if old.is_initializer():
            del main.initializers[old.name or ""]
        old.name = f"{old.name}/unused"
    kept = set(cut.nodes)
    main.remove([node for node in main if node not in kept])
    for name in [name for name, value in main.initializers.items() if value not in cut.reached]:
        del main.initializers[name]
    for value in cut.pinned:
        main.register_initializer(fed[value])
    main.inputs.extend(fed[value] for value in cut.inputs)
    if any(fed[value].shape != value.shape for value in cut.inputs if not _within(fed[value], value)):
        for node in main.all_nodes():
            for value in node.outputs:
                value.shape = None
    outputs = [fed.get(value, value) for value in cut.outputs]
    inner = [value for value in _dependent(main) if value not in outputs] if request.every else []
    main.outputs.extend([*inner, *outputs])
    model.ir_version = max(model.ir_version, 4)  # before that, each initialiser had to be an input too
    names = {value.name: value for node in main for value in node.outputs if value.name}
    return Graph(model, {value.name or "": value for value in main.inputs} | names, unchanged=True)


def _model(source: Source) -> ir.Model:
    assert isinstance(source.network, OnnxNetwork)
    try:
        proto = onnx.ModelProto.FromString(source.network.skeleton)
        check(proto)
        _fill_small_initialisers(proto, source)
        model = ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(proto))
        model.graph.sort()  # ONNX Runtime takes nodes in any order
    except (DecodeError, ValueError, ir.serde.SerdeError, onnx.shape_inference.InferenceError) as error:
        raise RegraftError(f"{source.files[0]}: the graph is damaged", str(error).partition("\n")[0]) from None
    for name, value in model.graph.initializers.items():
        tensor = source.weights[name]
        value.const_value = initialiser(tensor).const_value
        value.meta["origin"] = Origin(
            name, role_by_name(name) if is_float(tensor.dtype) and tensor.ndim else "constant"
        )
    return model


def _fill_small_initialisers(proto: onnx.ModelProto, source: Source) -> None:
    """Shape inference reads them."""
    for stub in proto.graph.initializer:
        if (tensor := source.weights[stub.name]).size <= 64 and tensor.dtype.kind in "fiub":
            stub.raw_data = tensor.numpy().tobytes()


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
        own = [x for x in graph.inputs if x.const_value is None and (x in self.reached or not request.outputs)]
        own = [x for x in own if x in self.reached or all(value.is_graph_input() for value in given)]
        self.inputs = [value for value in dict.fromkeys([*own, *given]) if value not in self.pinned]


def _reads(node: ir.Node) -> list[Value]:
    inner = [x for graph in subgraphs(node) for user in graph.all_nodes() for x in user.inputs]
    return [x for x in (*node.inputs, *inner) if x is not None]


def _feed(old: Value, request: Request) -> Value:
    name = old.name or ""
    if name in request.pins:
        cast = cast_pin(name, request.pins[name], port_of(old).dtype)
        return initialiser(Tensor.of(cast), name=name)
    port = request.inputs.get(name, Port())
    kind = old.type or (None if port.dtype is None else ir.TensorType(onnx_type(port.dtype)))
    if kind is None:
        raise RegraftError(f"{name} is not a tensor of a known type, so it cannot be fed")
    return Value(name=name, type=kind, shape=old.shape if port.shape is None else ir.Shape(port.shape))


def _within(new: Value, old: Value) -> bool:
    """Whether the shapes that the file notes for inner values still hold."""
    if old.shape is None or new.shape is None:
        return old.shape is None
    pairs = zip(old.shape, new.shape, strict=False)
    return len(old.shape) == len(new.shape) and all(a == b for a, b in pairs if isinstance(a, int))


def _dependent(graph: ir.Graph) -> Iterator[Value]:
    found = set(graph.inputs)
    for node in graph:
        if not found.isdisjoint(_reads(node)):
            found.update(node.outputs)
            yield from (y for y in node.outputs if y.name and y.uses() and isinstance(y.type, ir.TensorType | None))
