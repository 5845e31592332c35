"""Follow a tensor back to where its value comes from."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor

IDENTITY = frozenset(["Identity"])
SWITCHES = frozenset(["Switch", "_SwitchN"])
COPIES = SWITCHES | {"Enter", "Exit", "Identity", "LoopCond", "NextIteration"}
STRUCTURAL = COPIES | {"Merge"}

# Enough to decide a flag such as `is_training` while pruning. The builder folds the rest later.
_SCALAR_OPS: dict[str, Callable[..., Array]] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "NotEqual": np.not_equal,
    "PlaceholderWithDefault": np.asarray,
    "Squeeze": np.asarray,
}
_SCALAR_DEPTH = 6


class Tracer:
    """`given` are the tensors at which the graph is cut, and `pins` those of them whose values are fixed."""

    def __init__(self, nodes: Mapping[str, Node], given: Collection[Ref], pins: Mapping[Ref, Array]) -> None:
        self.nodes, self.given, self.pins = nodes, given, pins
        self._originals: dict[frozenset[str], dict[Ref, Ref]] = {}
        self._invariant: dict[str, bool] = {}

    def producer(self, ref: Ref) -> Node | None:
        return None if ref in self.given else self.nodes.get(ref.node)

    def original(self, ref: Ref, through: frozenset[str] = COPIES) -> Ref:
        """The tensor that `ref` is a mere copy of."""
        known, path = self._originals.setdefault(through, {}), set()
        while ref not in known and ref not in path:
            node = self.producer(ref)
            if node is None or node.op not in through or not node.inputs:
                break
            path.add(ref)
            ref = node.inputs[0]
        ref = known.get(ref, ref)
        known.update(dict.fromkeys(path, ref))
        return ref

    def loop_edges(self, node: Node | None) -> tuple[Ref, Ref] | None:
        """For the Merge that is a loop's variable: its first value, and its next one."""
        if node is None or node.op != "Merge" or len(node.inputs) != 2:
            return None
        for first, later in (node.inputs, node.inputs[::-1]):
            if later.node in self.nodes and self.nodes[later.node].op == "NextIteration":
                return first, later
        return None

    def source(self, ref: Ref, stop: Ref | None = None) -> Ref:
        """Like `original`, but also through the variables of loops that never change them."""
        seen = set()
        while (ref := self.original(ref)) != stop and ref not in seen:
            edges = self.loop_edges(self.producer(ref))
            if edges is None or ref.slot or not self.is_invariant(ref.node):
                break
            seen.add(ref)
            ref = edges[0]
        return ref

    def is_invariant(self, merge: str) -> bool:
        if merge not in self._invariant:
            self._invariant[merge] = False
            edges = self.loop_edges(self.nodes[merge])
            self._invariant[merge] = edges is not None and self.source(edges[1], Ref(merge)) == Ref(merge)
        return self._invariant[merge]

    def constant(self, ref: Ref) -> Tensor | None:
        node = self.producer(ref)
        value = node.attrs.get("value") if node is not None and node.op == "Const" else None
        return value if isinstance(value, Tensor) else None

    def scalar(self, ref: Ref, depth: int = _SCALAR_DEPTH) -> Array | None:
        """The one value of a tensor that plainly follows from constants and pins."""
        ref = self.source(ref)
        if ref in self.pins:
            return self.pins[ref].reshape(()) if self.pins[ref].size == 1 else None
        if (node := self.producer(ref)) is None or not depth:
            return None
        if (value := self.constant(ref)) is not None:
            return np.asarray(value).reshape(()) if value.size == 1 and value.dtype.kind in "biuf" else None
        function = _SCALAR_OPS.get(node.op)
        if function is None or len(node.inputs) != getattr(function, "nin", 1):
            return None
        operands = [self.scalar(x, depth - 1) for x in node.inputs]
        return None if any(x is None for x in operands) else np.asarray(function(*operands))
