"""A TensorFlow graph as its file holds it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from regraft.core.dataflow import Node, Ref
from regraft.core.request import Port
from regraft.core.weights import Weights

VARIABLES = frozenset(["VarHandleOp", "Variable", "VariableV2"])

# A constant may list one value and declare any shape. The decoder notes in this attribute how many bytes that adds.
FILLED = "_filled_bytes"
FILL_LIMIT = 512 << 20


@dataclass(frozen=True)
class Function:
    """A function of the graph's library. `effects` are the nodes that must run though no result needs them."""

    arguments: tuple[str, ...]
    nodes: Mapping[str, Node]
    results: tuple[Ref, ...]
    effects: tuple[str, ...]


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    declared: Mapping[Ref, Port] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Network:
    """
    functions  each is decoded when it is called for, since a SavedModel holds many that serving never calls.
    producer   the GraphDef version that wrote it; 0 if it has none.
    restore    the node that a meta graph's saver runs to load a checkpoint.
    checkpoint the weights that were given with the graph.
    """

    nodes: Mapping[str, Node]
    functions: Mapping[str, Callable[[], Function]] = field(default_factory=dict)
    producer: int = 0
    signature: Signature | None = None
    restore: str | None = None
    checkpoint: Weights | None = None

    @property
    def framework(self) -> str:
        return "tensorflow"


def parse_ref(text: str) -> Ref:
    """`op` and `op:0` are one tensor."""
    name, colon, slot = text.rpartition(":")
    return Ref(name, int(slot)) if colon and slot.isdecimal() and len(slot) < 10 else Ref(text)
