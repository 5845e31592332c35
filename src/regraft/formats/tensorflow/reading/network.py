"""A TensorFlow graph as its file holds it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.weights import Weights

VARIABLES = frozenset(["VarHandleOp", "Variable", "VariableV2"])

FILL_LIMIT = 512 << 20  # a constant may list one value, and declare any shape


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
    declared: Mapping[Ref, TensorSpec] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TensorFlowNetwork:
    """
    functions  each is decoded when it is called for, since a SavedModel holds many that serving never calls.
    producer   the GraphDef version that wrote it; 0 if it has none.
    signatures all that the meta graph lists. `signature` is the way into the graph that was chosen.
    restore    the node that a meta graph's saver runs to load a checkpoint.
    checkpoint the weights that were given with the graph.
    init       the nodes that a loader runs after it has restored the checkpoint.
    assets     the nodes that a loader feeds with the path of a file, and those files.
    undecided  the lines of a refusal, if the user has yet to say which signature or meta graph is meant.
    stands_in  whether it is the meta graph that is undecided. This one is then good only for its weights.
    """

    nodes: Mapping[str, Node]
    functions: Mapping[str, Callable[[], Function]] = field(default_factory=dict)
    producer: int = 0
    signature: Signature | None = None
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    restore: str | None = None
    checkpoint: Weights | None = None
    init: tuple[str, ...] = ()
    assets: Mapping[str, Path] = field(default_factory=dict)
    undecided: tuple[str, ...] = ()
    stands_in: bool = False

    def require_decided(self, fetches: Collection[str]) -> None:
        """Refuse a request that leans on a signature when none is chosen. Nodes can be fetched without one."""
        by_node = fetches and all(parse_ref(name).node in self.nodes for name in fetches)
        if self.undecided and (self.stands_in or not by_node):
            raise RegraftError(*self.undecided)


def parse_ref(text: str) -> Ref:
    """`op` and `op:0` are one tensor."""
    name, colon, slot = text.rpartition(":")
    return Ref(name, int(slot)) if colon and slot.isdecimal() and len(slot) < 10 else Ref(text)
