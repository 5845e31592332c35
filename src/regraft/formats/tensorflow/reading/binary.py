"""Decode the binary form of a GraphDef and a MetaGraphDef. Large constants stay in the file.

The numbers in this module are the fields of TensorFlow's messages; `text.py` spells those messages out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, within
from regraft.core.request import TensorSpec
from regraft.formats.tensorflow.reading.network import Function, Signature, TensorFlowNetwork, parse_ref
from regraft.formats.tensorflow.reading.output_names import OUTPUTS, first_slot
from regraft.wire import tf_tensor
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import Buffer, Field, fields
from regraft.wire.tf_attributes import AttributeDecoder

_FILLED_FROM = 1 << 16

Opener = Callable[[], AbstractContextManager[Buffer]]


@dataclass(frozen=True)
class Decoder:
    """`reopen` gives the buffer again, later. `path` is the file that it maps, if it does."""

    reopen: Opener
    path: Path | None
    outputs: Mapping[str, Sequence[str]] = field(default_factory=lambda: OUTPUTS)

    @cached_property
    def _attributes(self) -> AttributeDecoder:
        return AttributeDecoder(self.path)

    def meta_graph(self, meta: Message) -> TensorFlowNetwork:
        definitions = {op.text(1): list(map(_output, op.messages(3))) for op in meta.message(1).message(2).messages(1)}
        several = {op: outputs for op, outputs in definitions.items() if len(outputs) > 1}
        network = replace(self, outputs={**OUTPUTS, **several}).graph(meta.message(2))
        signatures = {entry.text(1): _signature(entry.message(2)) for entry in meta.messages(5)}
        return replace(network, signatures=signatures, restore=meta.message(3).text(3) or None)

    def graph(self, graph: Message) -> TensorFlowNetwork:
        nodes = _by_name(self._node(node) for node in graph.messages(1))
        library = graph.message(2)
        functions: dict[str, Callable[[], Function]] = {}
        for part in library.parts(1):
            signature = next((f for f in fields(graph.buffer, part.start, part.end) if f.number == 1), None)
            if signature is not None:
                name = Message(graph.buffer, signature).text(1)
                functions[name] = cache(partial(self._function, part))
        return TensorFlowNetwork(nodes, functions, graph.message(4).integer(1))

    def _function(self, place: Field) -> Function:
        with self.reopen() as buffer:
            function = Message(buffer, place)
            signature = function.message(1)
            arguments = tuple(argument.text(1) for argument in signature.messages(2))
            nodes = _by_name(self._node(node) for node in function.messages(3))
            returned = function.entries(4)
            results = [parse_ref(returned.get(result.text(1), "")) for result in signature.messages(3)]
            effects = tuple(entry.text(2) for entry in function.messages(6))
        numbered = partial(self._numbered, nodes, {})
        body = {name: replace(node, inputs=tuple(map(numbered, node.inputs))) for name, node in nodes.items()}
        returns = tuple(map(numbered, results))
        for ref in [*returns, *(x for node in body.values() for x in node.inputs)]:
            name, _, output = ref.node.partition(":")
            if output and name in nodes:
                body[ref.node] = Node(ref.node, f"{nodes[name].op}:{output}", (Ref(name),))
        return Function(arguments, body, returns, effects)

    def _numbered(self, nodes: Mapping[str, Node], sole: dict[str, str], ref: Ref) -> Ref:
        name, _, output = ref.node.partition(":")
        if not output or name not in nodes:
            return Ref(name, ref.slot)
        node = nodes[name]
        if node.op in self.outputs:
            first = first_slot(self.outputs[node.op], node.attrs, output)
        else:
            first = 0 if sole.setdefault(name, output) == output else None
        # A result that cannot be placed keeps its spelling, and becomes an unknown op that stops whoever needs it.
        return ref if first is None else Ref(name, first + ref.slot)

    def _node(self, message: Message) -> Node:
        name, edges = message.text(1), message.texts(3)
        with within(name):
            attrs = self._attributes.of(message)
        declared = getattr(attrs.get("value"), "nbytes", 0)
        hollow = declared > _FILLED_FROM and declared > 16 * (message.whole.end - message.whole.start)
        inputs = tuple(parse_ref(edge) for edge in edges if not edge.startswith("^"))
        control = tuple(edge[1:] for edge in edges if edge.startswith("^"))
        return Node(name, message.text(2), inputs, control, attrs, filled_bytes=declared if hollow else 0)


def _by_name(nodes: Iterator[Node]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise RegraftError(f"two nodes are named {node.name}")
    return named


def _output(argument: Message) -> str:
    length = argument.text(5) or argument.text(6)
    return f"{argument.text(1)}*{length}" if length else argument.text(1)


def _signature(message: Message) -> Signature:
    def tensors(number: int) -> dict[str, Ref]:
        # A sparse or ragged tensor has no single name. Its key then stands for a node that is missing.
        named = {entry.text(1): entry.message(2).text(1) for entry in message.messages(number)}
        return {key: parse_ref(name or f"{key} (a sparse or ragged tensor)") for key, name in sorted(named.items())}

    inputs = [entry.message(2) for entry in message.messages(1)]
    return Signature(tensors(1), tensors(2), {parse_ref(tensor.text(1)): _spec(tensor) for tensor in inputs})


def _spec(tensor: Message) -> TensorSpec:
    shapes = (tf_tensor.decode_shape(tensor.buffer, part.start, part.end) for part in tensor.parts(3))
    return TensorSpec(next(shapes, None), tf_tensor.known_dtype(tensor.integer(2)))
