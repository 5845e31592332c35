"""An ONNX model's nodes, for `diff`, with those of its subgraphs and functions.

A node with no name is called after its output.
"""

from collections.abc import Iterable

import onnx
from google.protobuf.message import DecodeError, Message

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.extras import brief, digest
from regraft.core.outline import LayerOutline, Outline, unused_name
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.onnx.reading import OnnxNetwork
from regraft.wire.fingerprints import tensor_text

_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")


def outline(source: Source) -> Outline:
    assert isinstance(source.network, OnnxNetwork)
    try:
        model = onnx.ModelProto.FromString(source.network.skeleton)
    except DecodeError as error:
        raise RegraftError(f"{source.files[0]}: the graph is damaged", AGAIN) from error
    settings = _opsets(model.opset_import) | {f"metadata {e.key}": brief(repr(e.value)) for e in model.metadata_props}
    settings |= {f"training info {number}": _digest(info) for number, info in enumerate(model.training_info)}
    layers = {"(model)": LayerOutline("model", attributes=settings)} | _graph(model.graph, "")
    for function in model.functions:
        name = f"(function {function.domain}.{function.name}{function.overload})"
        defaults = {attribute.name: _text(attribute) for attribute in function.attribute_proto}
        settings = _opsets(function.opset_import) | defaults
        layers[name] = LayerOutline("function", tuple(function.input), tuple(function.output), settings)
        layers |= _nodes(function.node, f"{name}/")
    return layers


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, str]:
    return {f"opset {entry.domain or 'ai.onnx'}": str(entry.version) for entry in imports}


def _graph(graph: onnx.GraphProto, lead: str) -> Outline:
    stored = {tensor.name for tensor in graph.initializer}
    ends = [value for value in (*graph.input, *graph.output) if value.name not in stored]
    settings = {f"type of {value.name}": onnx.helper.printable_type(value.type) for value in ends}
    settings |= {f"values of {t.name}": _tensor(t) for t in graph.initializer if _has_values(t)}
    settings |= {f"values of {sparse.values.name}": _digest(sparse) for sparse in graph.sparse_initializer}
    inputs, outputs = (tuple(value.name for value in side) for side in (graph.input, graph.output))
    return {f"{lead}(graph)": LayerOutline("graph", inputs, outputs, settings)} | _nodes(graph.node, lead)


def _nodes(nodes: Iterable[onnx.NodeProto], lead: str) -> Outline:
    layers: Outline = {}
    for node in nodes:
        name = unused_name(f"{lead}{node.name or next(filter(None, node.output), node.op_type)}", layers)
        op = ".".join(filter(None, (node.domain.removeprefix("ai.onnx"), node.op_type, node.overload)))
        attributes = {attribute.name: _text(attribute) for attribute in node.attribute}
        layers[name] = LayerOutline(op, tuple(node.input), tuple(node.output), attributes)
        for attribute in node.attribute:
            for number, graph in enumerate([attribute.g] if attribute.HasField("g") else attribute.graphs):
                layers |= _graph(graph, f"{name}/{attribute.name}{number or ''}/")
    return layers


def _text(attribute: onnx.AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    if attribute.HasField("g") or attribute.graphs:
        return "a graph"
    if attribute.HasField("t"):
        return _tensor(attribute.t) if _has_values(attribute.t) else _digest(attribute.t)
    values = [value for field, value in attribute.ListFields() if field.name not in ("name", "type", "doc_string")]
    plain = all(not isinstance(value, Message) for value in values) and not attribute.tensors
    return brief(" ".join(map(str, values)) or "0") if plain else _digest(attribute)


def _has_values(tensor: onnx.TensorProto) -> bool:
    """The reader takes the values out of the initialisers, which it lists as weights."""
    if tensor.external_data:
        raise RegraftError(f"{tensor.name}: its values are in another file, and are not among the weights")
    return any(getattr(tensor, name) for name in _VALUE_FIELDS)


def _tensor(tensor: onnx.TensorProto) -> str:
    try:
        return tensor_text(Tensor.of(onnx.numpy_helper.to_array(tensor)))
    except (ValueError, TypeError, KeyError):  # It is damaged, or holds bytes that are not text.
        return _digest(tensor)


def _digest(message: Message) -> str:
    return digest([message.SerializeToString(deterministic=True)])
