"""Nodes that compute the same from the same become one."""

from collections.abc import Hashable

import onnx_ir as ir

from regraft.core.dtypes import STRING
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value, origin_of
from regraft.graph.initialisers import tensor_of
from regraft.graph.passes.rewriting import Results, Rule, rewrite

_COMPARED_ELEMENTS = 64  # larger constants, and weights, are the same only if they are one initialiser
_NOT_MERGED = ("Bernoulli", "DequantizeLinear", "Dropout", "Identity", "Multinomial", "QuantizeLinear", "Random")
_NOT_COMPARED = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)


def merge_duplicates(graph: Graph) -> bool:
    first: dict[Hashable, ir.Node] = {}

    def earlier(g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
        attributes = node.attributes.values()
        if node.op_type.startswith(_NOT_MERGED) or any(attribute.type in _NOT_COMPARED for attribute in attributes):
            return None
        settings = sorted((attribute.name, repr(attribute.value)) for attribute in attributes)
        key = (id(node.graph), node.op_type, len(node.outputs), *settings, *map(_identity, inputs))
        twin = first.setdefault(key, node)
        return None if twin is node or twin.graph is None else twin.outputs

    return rewrite(graph, [Rule((), earlier)])


def _identity(x: Value | None) -> Hashable:
    tensor = tensor_of(x) if x is not None and origin_of(x).role == "constant" else None
    if tensor is None or tensor.size > _COMPARED_ELEMENTS or tensor.dtype == STRING:
        return x
    return tensor.dtype, tensor.shape, tensor.numpy().tobytes()
