"""From an ONNX file's skeleton to a model with lazy weights and inferred shapes."""

import re
from collections import Counter

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.core.source import Source
from regraft.formats.onnx.lowering.checking import all_nodes, check, subgraphs_of
from regraft.formats.onnx.lowering.shapes import with_shapes
from regraft.formats.onnx.reading import OnnxNetwork
from regraft.graph.assembly import Namer
from regraft.graph.common import Origin, Role, Value, values_in
from regraft.graph.initialisers import initialiser, role_by_name
from regraft.graph.model_proto import INLINE_BYTES

_DEFAULTS_SINCE = 4  # before this IR version, each initialiser had to be an input too, and none could be fed
_READ_VALUES = 64  # shape inference reads initialisers of up to this size


def load(source: Source) -> ir.Model:
    """An input that is an initialiser too has that as its default."""
    assert isinstance(source.network, OnnxNetwork)
    try:
        proto = onnx.ModelProto.FromString(source.network.skeleton)
        _spell_domains_alike(proto)
        check(proto)
        _drop_formal_inputs(proto)
        _fill_small_initialisers(proto, source)
        model = ir.serde.deserialize_model(with_shapes(proto))
        model.graph.sort()  # ONNX Runtime takes nodes in any order
    except (DecodeError, ValueError, ir.serde.SerdeError, onnx.shape_inference.InferenceError) as error:
        raise RegraftError(f"{source.files[0]}: the graph is damaged", str(error).partition("\n")[0]) from None
    for graph in model.graphs():
        for value in graph.initializers.values():
            _attach_weight(value, source)
    _hoist_large_initialisers(model)
    return model


def _spell_domains_alike(proto: onnx.ModelProto) -> None:
    """The standard domain is "" or "ai.onnx", and ONNX's libraries know it only by the first."""
    scopes = [(proto.opset_import, proto.graph.node), *((f.opset_import, f.node) for f in proto.functions)]
    for imports, nodes in scopes:
        parts: list[onnx.OperatorSetIdProto | onnx.NodeProto] = [*imports, *all_nodes(nodes)]
        for part in parts:
            if part.domain == "ai.onnx":
                part.domain = ""
        versions = [entry.version for entry in imports if not entry.domain]
        if versions and versions[-1] != max(versions):  # ONNX takes the highest, and ONNX Runtime the last
            raise RegraftError(f"it imports both opset {max(versions)} and opset {versions[-1]}")


def _graphs(proto: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [proto.graph, *(graph for node in all_nodes(proto.graph.node) for graph in subgraphs_of(node))]


def _drop_formal_inputs(proto: onnx.ModelProto) -> None:
    if proto.ir_version >= _DEFAULTS_SINCE:
        return
    proto.ir_version = _DEFAULTS_SINCE
    for graph in _graphs(proto):
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in stored]
        del graph.input[:]
        graph.input.extend(inputs)


def _fill_small_initialisers(proto: onnx.ModelProto, source: Source) -> None:
    for stub in (stub for graph in _graphs(proto) for stub in graph.initializer):
        if (tensor := source.weights[stub.doc_string]).size <= _READ_VALUES and tensor.dtype.kind in "fiub":
            stub.raw_data = tensor.numpy().tobytes()


def _attach_weight(value: Value, source: Source) -> None:
    assert value.const_value is not None
    name = value.const_value.doc_string or ""
    tensor = source.weights[name]
    value.const_value = initialiser(tensor).const_value
    is_number = not tensor.ndim or (tensor.size == 1 and re.fullmatch(r"val_\d+", name))  # as PyTorch exports one
    role: Role = role_by_name(name) if is_float(tensor.dtype) and not is_number else "constant"
    value.meta["origin"] = Origin(name, role, tensor.shape)


def _hoist_large_initialisers(model: ir.Model) -> None:
    """Only those of the main graph are streamed, and can pass protobuf's 2 GB. A subgraph sees them all the same."""
    large = [
        (graph, value)
        for graph in model.graph.subgraphs()
        for value in graph.initializers.values()
        if value.const_value is not None and value.const_value.nbytes > INLINE_BYTES
        if not value.is_graph_input() and not value.is_graph_output()
    ]
    if not large:
        return
    names = Counter(value.name or "" for value in values_in(model.graph))
    fresh = Namer(names)
    for graph, value in large:
        name = value.name or ""
        del graph.initializers[name]
        if names[name] > 1:
            value.name = fresh(name)
        model.graph.register_initializer(value)
