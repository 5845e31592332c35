"""Find an ONNX model's weights, wherever they are, and leave stubs in their place.

They are the initialisers of every graph, dense or sparse, and the Constant nodes that hold more than a shape or a
setting. A large Constant becomes an initialiser of its graph, which means the same, so that its values can stay in the
file. A small one, and whatever is in a function, is listed but stays in the graph too.
"""

from pathlib import Path

import numpy as np

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError, within
from regraft.core.tensor import Tensor
from regraft.formats.onnx.reading.tensors import TensorReader, is_external, name_of, stub
from regraft.wire.proto_message import Message, text_of
from regraft.wire.proto_scanner import Field, encode_field

MOST_LEVELS = 30  # of graphs within graphs; protobuf itself reads few more
SMALL_VALUES = 64  # a Constant of no more values stays a node
_SETTING_BYTES = 1024  # a smaller list of wide integers is a shape, or axes

_NODE, _INITIALIZER, _SPARSE_INITIALIZER = 1, 5, 15  # GraphProto
_FUNCTION_NAME, _FUNCTION_NODE = 1, 7  # FunctionProto
_OUTPUT, _OP_TYPE, _ATTRIBUTE, _DOMAIN = 2, 4, 5, 7  # NodeProto
_ATTRIBUTE_NAME, _TENSOR, _GRAPH, _FLOATS, _INTS, _GRAPHS, _SPARSE = 1, 5, 6, 7, 8, 11, 22  # AttributeProto


class WeightFinder:
    """`tensors` has each weight under its name in its graph. If that is taken, as in two branches, a number is added.

    `lifted` counts the Constant nodes that became initialisers.
    """

    def __init__(self, path: Path) -> None:
        self.reader = TensorReader(path)
        self.tensors: dict[str, Tensor] = {}
        self.lifted = 0
        self._repeats: dict[str, int] = {}

    def graph(self, graph: Message, level: int = 0, lead: str = "") -> bytes:
        """The graph with stubs. Its own weights are named before those of its subgraphs."""
        if level > MOST_LEVELS:
            raise RegraftError(f"its graphs are nested more than {MOST_LEVELS} deep")
        replacements, nodes = self._initialisers(graph, lead), list(graph.messages(_NODE))
        for node in nodes:
            if (initialiser := self._constant(node, lead)) is not None:
                replacements[node.whole] = initialiser
                self.lifted += not lead
        for node in nodes:
            if attributes := self._subgraphs(node, level + 1, lead):
                replacements[node.whole] = encode_field(_NODE, node.with_replaced(attributes))
        return graph.with_replaced(replacements)

    def function(self, function: Message) -> None:
        lead = f"{function.text(_FUNCTION_NAME)}/"
        for node in function.messages(_FUNCTION_NODE):
            self._constant(node, lead)
            self._subgraphs(node, 1, lead)

    def _initialisers(self, graph: Message, lead: str) -> dict[Field, bytes]:
        stubs, names = {}, set()
        for number, read in ((_INITIALIZER, self.reader.dense), (_SPARSE_INITIALIZER, self.reader.sparse)):
            for proto in graph.messages(number):
                name = name_of(proto, sparse=number == _SPARSE_INITIALIZER)
                with within(text_of(name)):
                    if name in names:
                        raise RegraftError("two initialisers have this name")
                    names.add(name)
                    stubs[proto.whole] = self._add(name, read(proto), lead)
        return stubs

    def _constant(self, node: Message, lead: str) -> bytes | None:
        """List a Constant node's tensor if it is a weight. Returns the initialiser that replaces the node, if any."""
        if node.payload(_OP_TYPE) != b"Constant" or node.payload(_DOMAIN) not in (b"", b"ai.onnx"):
            return None
        name, attribute = node.payload(_OUTPUT), node.message(_ATTRIBUTE)
        with within(text_of(name)):
            tensor = self._value(attribute)
        if tensor is None:
            return None
        stored_apart = bool(attribute.parts(_SPARSE)) or is_external(attribute.message(_TENSOR))
        if not stored_apart and not _is_weight(tensor):
            return None
        initialiser = self._add(name, tensor, lead)
        return initialiser if stored_apart or tensor.size > SMALL_VALUES else None

    def _value(self, attribute: Message) -> Tensor | None:
        if attribute.parts(_TENSOR):
            return self.reader.dense(attribute.message(_TENSOR))
        if attribute.parts(_SPARSE):
            return self.reader.sparse(attribute.message(_SPARSE))
        kind = attribute.payload(_ATTRIBUTE_NAME)
        if kind == b"value_floats":
            listed = b"".join(attribute.buffer[f.start : f.end] for f in attribute.fields if f.number == _FLOATS)
            return None if len(listed) % 4 else Tensor.of(np.frombuffer(listed, "<f4"))
        if kind == b"value_ints":
            return Tensor.of(np.array([n % 2**64 for n in attribute.integers(_INTS)], np.uint64).view(np.int64))
        return None

    def _subgraphs(self, node: Message, level: int, lead: str) -> dict[Field, bytes]:
        """The node's attributes that hold graphs, with stubs in those."""
        attributes = {}
        for attribute in node.messages(_ATTRIBUTE):
            if inner := [*attribute.messages(_GRAPH), *attribute.messages(_GRAPHS)]:
                graphs = {g.whole: encode_field(g.whole.number, self.graph(g, level, lead)) for g in inner}
                attributes[attribute.whole] = encode_field(_ATTRIBUTE, attribute.with_replaced(graphs))
        return attributes

    def _add(self, name: bytes, tensor: Tensor, lead: str) -> bytes:
        listed = wish = lead + text_of(name)
        while listed in self.tensors:
            self._repeats[wish] = self._repeats.get(wish, 1) + 1
            listed = f"{wish}#{self._repeats[wish]}"
        self.tensors[listed] = tensor
        return encode_field(_INITIALIZER, stub(name, tensor, listed))


def _is_weight(tensor: Tensor) -> bool:
    if is_float(tensor.dtype):
        return tensor.ndim > 0 and tensor.size > 0
    quantised = tensor.dtype.itemsize == 1 and tensor.dtype != np.bool_
    return quantised or tensor.nbytes >= _SETTING_BYTES
