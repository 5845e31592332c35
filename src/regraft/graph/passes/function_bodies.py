"""ONNX defines many ops by a function of simpler ones. This gives that function for one node."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.graph.common import OPSET, layer_of
from regraft.graph.plain_builder import Inputs
from regraft.graph.type_inference import schema, type_proto


def has_body(op: str, version: int) -> bool:
    definition: Any = schema(op, version)  # ONNX's stub lacks all that concerns functions
    return bool(definition.has_function or definition.has_context_dependent_function)


def body_of(node: ir.Node, inputs: Inputs, version: int) -> tuple[ir.Graph, int]:
    """The body for these inputs and the node's attributes, with the node's stamp, and the opset that it is in."""
    definition = schema(node.op_type, version)
    results = [f"y{n}" for n in range(len(node.outputs))]
    call = onnx.helper.make_node(node.op_type, ["" if x is None else f"x{n}" for n, x in enumerate(inputs)], results)
    call.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    function = onnx.FunctionProto.FromString(_serialised(definition, call, inputs, version))
    if not function.node:
        raise RegraftError("ONNX has no function for it with these inputs and attributes")
    defaults = {name: formal.default_value for name, formal in definition.attributes.items()}
    _fill_in(function.node, defaults | {attribute.name: attribute for attribute in call.attribute})
    made = {name for inner in function.node for name in inner.output}
    ends = function.input, [name for name in function.output[: len(results)] if name in made]
    given, taken = ([onnx.ValueInfoProto(name=name) for name in names] for names in ends)
    body = ir.serde.deserialize_graph(onnx.helper.make_graph(function.node, function.name, given, taken))
    for inner in body.all_nodes():
        inner.meta["layer"] = layer_of(node)
    return body, next((entry.version for entry in function.opset_import if not entry.domain), OPSET)


def _serialised(definition: Any, call: onnx.NodeProto, inputs: Inputs, version: int) -> bytes:
    def newest(versions: Iterable[int]) -> int | None:
        return max((own for own in versions if own <= max(version, OPSET)), default=None)

    if own := newest(definition.context_dependent_function_opset_versions):
        types = [(onnx.TypeProto() if x is None else type_proto(x)).SerializeToString() for x in inputs]
        return bytes(definition.get_context_dependent_function_with_opset_version(own, call.SerializeToString(), types))
    return bytes(definition.get_function_with_opset_version(newest(definition.function_opset_versions) or version))


def _fill_in(nodes: Iterable[onnx.NodeProto], attributes: Mapping[str, onnx.AttributeProto]) -> None:
    """Replace each reference to an attribute of the call by its value. One that has no value is left out."""
    for node in nodes:
        for attribute in list(node.attribute):
            if attribute.HasField("g"):
                _fill_in(attribute.g.node, attributes)
            elif attribute.ref_attr_name:
                name, given = attribute.name, attributes[attribute.ref_attr_name]
                if given.type:
                    attribute.CopyFrom(given)
                    attribute.name = name
                else:
                    node.attribute.remove(attribute)
