"""What must hold of an ONNX file before ONNX's own libraries are given it.

Their checker is no use here: it refuses files that run, such as one with no shape for an output.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from regraft.core.errors import RegraftError

MAX_INLINED_NODES = 500_000
_HOLD_TEXT = ("Constant", "RegexFullMatch", "StringSplit")  # other ops' strings are keywords, such as a mode


def check(model: onnx.ModelProto) -> None:
    _check_fields(model)
    if not model.graph.output:
        raise RegraftError("the graph has no outputs")
    declared = (*model.graph.input, *model.graph.value_info)
    if sparse := [value.name for value in declared if value.type.HasField("sparse_tensor_type")]:
        raise RegraftError(f"{sparse[0]} must stay sparse in the run, which is not supported")
    _check_graph(model.graph, frozenset())
    for function in model.functions:
        _check_nodes(function.node, set(function.input), function.output)
        for node in all_nodes(function.node):
            for tensor in (tensor for graph in subgraphs_of(node) for tensor in graph.initializer):
                _check_tensor(tensor, node)
    if model.functions:
        _check_calls(model)


def _check_fields(message: Message) -> None:
    """protobuf hands over text that is not UTF-8 as bytes, and leaves out a type that it does not know."""
    if isinstance(message, onnx.AttributeProto) and not message.type:
        raise RegraftError(f"the attribute {message.name!s} has no type")
    if isinstance(message, onnx.TensorProto) and message.data_location == message.EXTERNAL:
        raise RegraftError("external data is supported only for initialisers and Constant nodes, outside functions")
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if hasattr(value, "ListFields") else value:
                _check_fields(part)
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            for text in [value] if isinstance(value, bytes) else value:
                if isinstance(text, bytes):
                    raise RegraftError(f"the {field.name} {text[:100]!r} is not UTF-8")


def _check_graph(graph: onnx.GraphProto, outer: Set[str]) -> None:
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    if "" in given:
        raise RegraftError("an input or an initialiser has no name")
    made = [name for node in graph.node for name in node.output if name]
    for names in ([value.name for value in graph.input], [*given, *made]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise RegraftError(f"two tensors are named {twice[0]}")
    _check_nodes(graph.node, outer | given, [value.name for value in graph.output])


def _check_nodes(nodes: Iterable[onnx.NodeProto], given: Set[str], results: Iterable[str]) -> None:
    known = given | {name for node in nodes for name in node.output if name}
    for node in nodes:
        for name in node.input:
            if name and name not in known:
                raise RegraftError(f"{node.name or node.op_type} reads {name}, which nothing gives")
        for attr in node.attribute:
            _check_attribute(attr, node)
        for graph in subgraphs_of(node):
            _check_graph(graph, known)
    for name in results:
        if name not in known:
            raise RegraftError(f"nothing gives the output {name}")


def _check_attribute(attr: onnx.AttributeProto, node: onnx.NodeProto) -> None:
    if not node.domain and not attr.s.isascii() and node.op_type not in _HOLD_TEXT:
        raise RegraftError(f"an attribute of {node.name or node.op_type} is damaged")
    if attr.HasField("sparse_tensor") or attr.g.sparse_initializer:
        raise RegraftError(f"{node.name or node.op_type} holds a sparse tensor, which is not supported there")
    for tensor in [attr.t] if attr.type == attr.TENSOR else attr.tensors:
        _check_tensor(tensor, node)


def _check_tensor(tensor: onnx.TensorProto, node: onnx.NodeProto) -> None:
    try:
        ir.serde.deserialize_tensor(tensor).numpy()
    except (ValueError, TypeError, AssertionError, ir.serde.SerdeError) as error:
        raise RegraftError(f"a tensor in {node.name or node.op_type} is damaged", str(error)[:200]) from None


def _check_calls(model: onnx.ModelProto) -> None:
    """Shape inference expands every call, so a few functions that each call the next twice would never end."""
    calls = {(f.domain, f.name, f.overload): list(_ops(f.node)) for f in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for op in TopologicalSorter(calls).static_order():
            sizes[op] = min(1 + sum(sizes[inner] for inner in calls.get(op, ())), MAX_INLINED_NODES + 1)
    except CycleError as error:
        raise RegraftError(f"the function {error.args[1][0][1]} calls itself") from None
    if sum(sizes[op] for op in _ops(model.graph.node) if op in calls) > MAX_INLINED_NODES:
        raise RegraftError(f"its function calls come to more than {MAX_INLINED_NODES:,} nodes")


def _ops(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, str, str]]:
    return ((node.domain, node.op_type, node.overload) for node in all_nodes(nodes))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs_of(node):
            yield from all_nodes(graph.node)


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for attr in node.attribute for graph in ([attr.g] if attr.HasField("g") else attr.graphs)]
