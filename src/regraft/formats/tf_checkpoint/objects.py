"""The object graph, by which TensorFlow 2 finds a checkpoint's variables. Without one it restores nothing.

A key is the path of attributes that leads to its variable, so a trie of the keys is a sufficient graph. An optimiser's
slot has the key `VARIABLE/.OPTIMIZER_SLOT/OPTIMISER/SLOT`, and hangs from the optimiser by a reference to the variable.
"""

import re
from collections.abc import Iterable

from regraft.wire.scanner import encode_field, encode_varint

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
ATTRIBUTES = "/.ATTRIBUTES/"
_SLOT = "/.OPTIMIZER_SLOT/"
_CHILDREN, _ATTRIBUTES, _SLOTS = 1, 2, 3


def is_bookkeeping(name: str) -> bool:
    """The graph itself, and the layers' settings that TensorFlow 1.13 to 2.0 stored beside it."""
    return name == GRAPH_KEY or name.endswith("/.ATTRIBUTES/OBJECT_CONFIG_JSON")


def object_graph(keys: Iterable[str]) -> bytes:
    """A serialised `TrackableObjectGraph` for keys that have `ATTRIBUTES` in them."""
    trie = _Trie()
    for key in keys:
        path, _, attribute = key.rpartition(ATTRIBUTES)
        variable, is_slot, rest = path.partition(_SLOT)
        owner = trie.node(variable)
        if is_slot:
            optimiser, _, slot = rest.rpartition("/")
            original, owner = owner, trie.add()
            trie.nodes[trie.node(optimiser)] += encode_field(_SLOTS, _message(original, _unescaped(slot), owner))
        trie.nodes[owner] += encode_field(_ATTRIBUTES, _message(_unescaped(attribute), "", key))
    return b"".join(encode_field(1, bytes(node)) for node in trie.nodes)


class _Trie:
    def __init__(self) -> None:
        self.nodes = [bytearray()]
        self._children: dict[tuple[int, str], int] = {}

    def add(self) -> int:
        self.nodes.append(bytearray())
        return len(self.nodes) - 1

    def node(self, path: str) -> int:
        node = 0
        for step in path.split("/") if path else ():
            if (node, step) not in self._children:
                self._children[node, step] = child = self.add()
                self.nodes[node] += encode_field(_CHILDREN, _message(child, _unescaped(step)))
            node = self._children[node, step]
        return node


def _unescaped(step: str) -> str:
    return re.sub(r"\.[.S]", lambda found: "." if found[0] == ".." else "/", step)


def _message(*values: int | str) -> bytes:
    """The values as fields 1, 2, 3."""
    return b"".join(
        encode_field(number, value.encode()) if isinstance(value, str) else bytes([number << 3]) + encode_varint(value)
        for number, value in enumerate(values, 1)
    )
