"""A graph's edges as the guess at its outputs needs them, and what names and ops tell about a node."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.traversal import grouped, post_order, reach
from regraft.formats.tensorflow.lowering.flat_graph import FlatGraph
from regraft.formats.tensorflow.lowering.input_types import GRADIENT
from regraft.formats.tensorflow.lowering.state import variable_op
from regraft.lower.dataflow.tracer import SWITCHES, Tracer

OF_SHAPE = frozenset(["OnesLike", "Rank", "Shape", "ShapeN", "Size", "ZerosLike"])
LOSS_OP = re.compile(r".*CrossEntropyWithLogits|.*Loss(V\d)?")

_HOUSEKEEPING = re.compile(
    r"NoOp|Assert|PrintV2|ControlTrigger|Save.*|Restore.*|MergeV2Checkpoints|Sharded.*|.*Summary.*|Assign.*|"
    r".*Apply[A-Z].*|(Resource)?Scatter(Add|Sub|Update)|Queue(?!Dequeue).*|Reader.*|.*Dataset(V\d)?|MakeIterator|"
    r"Iterator(?!GetNext).*|IsVariableInitialized|VarIsInitializedOp|InitializeTable.*|LookupTableImport.*|"
    r"Stack(Push|Close).*|TensorArray(Close|Grad).*|DisableCopyOnRead"
)
_KERAS_LABELS = re.compile(r".*_sample_weights(_\d+)?")
# What TensorFlow's functions call their results, where that is not the name of the op.
_DEFAULT_NAMES = re.compile(
    r"(true|floor)div|(un)?stack|packed|to(float|double|int\d+)|clipbyvalue|l2normalize|convertimage|saturatecast|"
    r"tensordot|einsum|.*(rgb|grayscale|yuv).*|conv\dd.*|depthwise|convolution|flatten|resize.*|norm|controldependency"
)


def has_own_name(node: Node) -> bool:
    """Whether its author named it. People name the tensors that they mean to fetch."""
    base = re.sub(r"(_\d+)?$|_", "", node.name.rpartition("/")[2]).lower()
    return base not in node.op.lower() and not _DEFAULT_NAMES.fullmatch(base)


class Flow:
    """`sources` are the graph's inputs, and the tensors that the user feeds."""

    def __init__(self, graph: FlatGraph, fed: Collection[Ref]) -> None:
        self.graph, self.nodes, self.fed = graph, graph.nodes, fed
        self.sources = dict.fromkeys(ref.node for ref in (*graph.inputs, *fed) if ref.node in graph.nodes)
        self.tracer = Tracer(graph.nodes, (), {})
        self._inputs = {ref.node for ref in graph.inputs}

    def before(self, name: str) -> list[str]:
        """The nodes that it reads. What lies before an input only reads files."""
        return [] if name in self._inputs else [ref.node for ref in self.nodes[name].inputs if ref.node in self.nodes]

    def after(self, names: Iterable[str], stop: Collection[str] = ()) -> Collection[str]:
        """These nodes and all that read them, up to the sources, the variables and the ops in `stop`."""

        def passes(node: Node) -> bool:
            return node.name not in self.sources and node.op not in stop and not variable_op(node)

        return reach(names, lambda name: (n for n in self.graph.readers.get(name, ()) if passes(self.nodes[n])))

    def decided_by(self, names: Iterable[str]) -> Collection[str]:
        """Also the constants in a branch, which depend on its predicate though they do not read it."""
        found = self.after(names)
        pivots = [n for n in found if n in self.nodes and any(self.nodes[x].op in SWITCHES for x in self.before(n))]
        return self.after([*found, *reach(pivots, lambda name: self._followers.get(name, ()))])

    @cached_property
    def _followers(self) -> dict[str, list[str]]:
        return grouped((name, node.name) for node in self.nodes.values() for name in node.control)

    @cached_property
    def is_for_training(self) -> bool:
        """Keras has no ops for its optimisers: it assigns what it works out from the gradients."""
        if any(re.search("Apply[A-Z]", node.op) or LOSS_OP.fullmatch(node.op) for node in self.nodes.values()):
            return True
        from_gradients = self.after(filter(GRADIENT.search, self.nodes))
        updates = any(self.nodes[name].op.startswith("Assign") for name in from_gradients)
        return updates or any(_KERAS_LABELS.fullmatch(name) for name in self._inputs)

    @cached_property
    def chores(self) -> Collection[str]:
        """Savers, summaries, queues, updates and the gradients of training, with all that is computed from them."""
        gradients = filter(GRADIENT.search, self.nodes) if self.is_for_training else ()
        return self.after([*gradients, *(n for n, node in self.nodes.items() if _HOUSEKEEPING.fullmatch(node.op))])

    @cached_property
    def operands(self) -> dict[str, list[str]]:
        """For each node, those whose values it is computed from. Each comes after its operands.

        There is no cycle: a loop's body counts once, and the loop's results come from the end of that body.
        """
        edges = {name: self._values_read(name) for name in self.nodes}
        return {name: edges[name] for name in post_order(edges, edges.__getitem__)}

    def _values_read(self, name: str) -> list[str]:
        node, read = self.nodes[name], self.before(name)
        if node.op in OF_SHAPE or variable_op(node):
            return []
        if node.op == "Exit":
            merges = (self.nodes[x] for switch in read for x in self.before(switch)[:1])
            return [edges[1].node for edges in map(self.tracer.loop_edges, merges) if edges] or read
        if node.op in SWITCHES:
            return read[:1]
        return [other for other in read if self.nodes[other].op != "NextIteration"]

    @cached_property
    def consumers(self) -> dict[str, list[str]]:
        """The other way along the same edges, without the gradients."""
        consumers: dict[str, list[str]] = {name: [] for name in self.operands}
        for name, operands in self.operands.items():
            for operand in () if GRADIENT.search(name) else operands:
                consumers[operand].append(name)
        return consumers

    def upstream(self, names: Iterable[str]) -> Collection[str]:
        return reach(names, self.operands.__getitem__)

    def downstream(self, names: Iterable[str]) -> Collection[str]:
        return reach(names, self.consumers.__getitem__)
