"""Guess the outputs of a graph that has no signature.

They are the tensors that nothing reads, once savers, summaries, queues, gradients and updates are set aside. In a graph
made for training, whatever needs the labels is set aside too, and what the loss was computed from takes its place.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.formats.tf_graph.network import VARIABLES
from regraft.lower.dataflow.guards import Guards
from regraft.lower.dataflow.tracing import SWITCHES, Tracer, reach
from regraft.lower.tensorflow.flat import FlatGraph
from regraft.lower.tensorflow.inlining import ADDED, ORIGINAL_OP
from regraft.lower.tensorflow.losses import Losses, is_for_training, is_variable
from regraft.lower.tensorflow.ports import GRADIENT
from regraft.lower.tensorflow.variables import PROBLEM, UNSAVED

WEIGHTED = re.compile(r"Conv\dD.*|Conv|Depthwise.*|.*MatMul.*|Einsum|.*LSTM.*|GRU.*|Cudnn.*|_Fused.*")

_HOUSEKEEPING = re.compile(
    r"NoOp|Assert|PrintV2|ControlTrigger|Save.*|Restore.*|MergeV2Checkpoints|Sharded.*|.*Summary.*|Assign.*|"
    r".*Apply[A-Z].*|(Resource)?Scatter(Add|Sub|Update)|Queue(?!Dequeue).*|Reader.*|.*Dataset(V\d)?|MakeIterator|"
    r"Iterator(?!GetNext).*|IsVariableInitialized|VarIsInitializedOp|InitializeTable.*|LookupTableImport.*|"
    r"Stack(Push|Close).*|TensorArray(Close|Grad).*|DisableCopyOnRead"
)
_OF_SHAPE = frozenset(["OnesLike", "Rank", "Shape", "ShapeN", "Size", "ZerosLike"])
_KERAS_METRIC = re.compile(r"metrics(_\d+)?/.+/")
_OF_A_LIST = re.compile(r"TensorArray(Size)?V\d|TensorList(Reserve|FromTensor)|EmptyTensorList")
_LEFT_OVER = re.compile(r"(Exit|Merge|Switch)(_\d+)?|.*:\d+")
_SAVERS_INPUT = "saver_filename"  # `tf.saved_model.save` adds it to every graph
_FILE_NAMES = (_SAVERS_INPUT, "asset_path_initializer")
_SLOTS = {"TopK": 2, "TopKV2": 2, "CombinedNonMaxSuppression": 4}


def likely_outputs(graph: FlatGraph, fed: Collection[Ref]) -> list[Ref]:
    nodes, readers = graph.nodes, graph.readers
    _refuse_bare_saver(graph)
    flow = _Flow(graph, [ref.node for ref in (*graph.inputs, *fed)])
    training = is_for_training(graph)
    chores = (n for n, node in nodes.items() if _HOUSEKEEPING.fullmatch(node.op) or (training and GRADIENT.search(n)))
    aside = set(flow.after(chores))
    layers = _layers(graph, aside) if training else []
    labelled = set(flow.after(flow.readers_of_labels(layers))) - aside if layers else set()
    aside.update(labelled, filter(_KERAS_METRIC.match, nodes) if labelled else ())

    kept = [n for n, node in nodes.items() if n not in aside and n not in flow.sources and ADDED not in node.attrs]
    waited_for = {name for other in kept for name in nodes[other].control}
    computed = flow.after(layers or flow.sources, stop=_OF_SHAPE)
    ends = _outside_branches(graph, [name for name in kept if not readers[name] and name not in waited_for])
    last = [name for name in kept if name in computed and _is_last(graph, name, aside)]
    losses = Losses(graph, computed, labelled)
    scored = [losses.behind_term(name) for name in last if not _updates_only(graph, name)]
    if not any(name in computed for name in ends):
        ends = _outside_branches(graph, scored or last) or ends
    elif layers:  # an end may be a mere by-product, such as a recurrent layer's last state
        covered = reach(ends, lambda name: _before(nodes.get(name)))
        missed = flow.after(name for name in layers if name not in covered)
        ends = _outside_branches(graph, [name for name in scored if name in missed]) + ends
    ends = [x for name in ends for x in losses.behind_total(name)]
    stale = flow.after(name for name, node in nodes.items() if node.attrs.get(PROBLEM) == UNSAVED)
    ends = [name for name in ends if name not in stale] or ends
    ends = ends if layers else _exported(graph, ends)
    for wanted in (computed if layers else flow.decided_by(flow.sources), flow.decided_by(ref.node for ref in fed)):
        ends = [name for name in ends if name in wanted] or ends
    ends = [name for name in ends if not _is_left_over(graph, nodes[name])] or ends
    if not ends:
        Guards(Tracer(nodes, graph.inputs, {}), map(Ref, nodes))  # names a cycle, if that is why
        raise RegraftError("no tensor looks like an output", "name one with --fetch NAME")
    ends = _with_scores(graph, ends) if layers else ends
    return [Ref(name, slot) for name in dict.fromkeys(ends) for slot in range(_SLOTS.get(nodes[name].op, 1))]


def _refuse_bare_saver(graph: FlatGraph) -> None:
    if _SAVERS_INPUT in graph.nodes and all(ref.node.startswith(_FILE_NAMES) for ref in graph.inputs):
        raise RegraftError(
            "the SavedModel has no signature, so its graph only saves and restores the weights",
            "save it again with one: tf.saved_model.save(model, folder, signatures=...)",
        )


def _with_scores(graph: FlatGraph, ends: list[str]) -> list[str]:
    """A training graph takes the best class to measure its accuracy, but users want the scores too."""
    if any(graph.nodes[name].op != "ArgMax" for name in ends):
        return ends
    return [name for end in ends for name in (*_before(graph.nodes[end])[:1], end) if name in graph.nodes]


def _exported(graph: FlatGraph, ends: list[str]) -> list[str]:
    """A graph that still has its saver was never pruned. If an exporter named its results, other ends are litter."""
    nodes = graph.nodes
    named = [x for x in ends if "/" not in x and re.sub(r"_\d*", "", x).lower() not in nodes[x].op.lower()]
    unpruned = any(node.op.startswith("Save") for node in nodes.values())
    return named if unpruned and any(nodes[name].op == "Identity" for name in named) else ends


def _layers(graph: FlatGraph, aside: Collection[str]) -> list[str]:
    """Convolutions and products of matrices, or in a model that has none, products with a variable."""
    tracer, nodes = Tracer(graph.nodes, (), {}), [node for node in graph.nodes.values() if node.name not in aside]
    heavy = [node.name for node in nodes if WEIGHTED.fullmatch(node.op)]
    products = (node for node in nodes if node.op == "Mul")
    return heavy or [node.name for node in products if any(is_variable(tracer, ref) for ref in node.inputs)]


class _Flow:
    """The graph's edges, cut at its inputs and its variables."""

    def __init__(self, graph: FlatGraph, sources: Iterable[str]) -> None:
        self.graph, self.sources = graph, dict.fromkeys(name for name in sources if name in graph.nodes)

    def after(self, names: Iterable[str], stop: Collection[str] = ()) -> Collection[str]:
        def passes(node: Node) -> bool:
            return (
                node.name not in self.sources and node.op not in stop and node.attrs.get(ORIGINAL_OP) not in VARIABLES
            )

        return reach(names, lambda name: (n for n in self.graph.readers.get(name, ()) if passes(self.graph.nodes[n])))

    def decided_by(self, names: Iterable[str]) -> Collection[str]:
        """Also the constants in a branch, which depend on its predicate though they do not read it."""
        nodes, found = self.graph.nodes, self.after(names)
        pivots = {n for n in found if any(x in nodes and nodes[x].op in SWITCHES for x in _before(nodes.get(n)))}
        chosen = reach(pivots, lambda name: self._followers.get(name, ()))
        return self.after([*found, *chosen])

    @cached_property
    def _followers(self) -> dict[str, list[str]]:
        followers: dict[str, list[str]] = {}
        for node in self.graph.nodes.values():
            for name in node.control:
                followers.setdefault(name, []).append(node.name)
        return followers

    def readers_of_labels(self, layers: Iterable[str]) -> Iterator[str]:
        """A label is an input, other than a scalar, that reaches no layer with weights."""
        feeding = reach(layers, lambda name: () if name in self.sources else _before(self.graph.nodes.get(name)))
        for ref in self.graph.inputs:
            names = [node.name for node, _ in self.graph.users.get(ref, ())]
            if not any(name in feeding for name in names) and self.graph.likely_port(ref).shape != ():
                yield from names


def _before(node: Node | None) -> list[str]:
    return [] if node is None else [ref.node for ref in node.inputs]


def _outside_branches(graph: FlatGraph, names: list[str]) -> list[str]:
    if not any(node.op in SWITCHES for node in graph.nodes.values()):
        return names
    guards = Guards(Tracer(graph.nodes, graph.inputs, {}), map(Ref, names))
    return [name for name in names if guards.of(Ref(name)) == frozenset() and graph.nodes[name].op not in SWITCHES]


def _is_left_over(graph: FlatGraph, node: Node) -> bool:
    """Such as a loop's counter, a branch's second result, a list or a shape, which TensorFlow makes unasked."""
    if node.op in _OF_SHAPE or _OF_A_LIST.fullmatch(node.op) or GRADIENT.search(node.name):
        return True
    if node.attrs.get(ORIGINAL_OP) in ("While", "StatelessWhile"):
        return True
    base = node.name.rpartition("/")[2]
    if node.op == "Identity" and node.inputs and re.fullmatch(r"pred_id|(Identity(_\d+)?)", base) and "/" in node.name:
        source = graph.nodes.get(node.inputs[0].node)
        return base == "pred_id" or (source is not None and source.op in ("Exit", "Merge"))
    return _LEFT_OVER.fullmatch(base) is not None or (node.op in ("Exit", "Merge") and "/" in node.name)


def _readers_of_values(graph: FlatGraph, name: str) -> list[str]:
    return [reader for reader in graph.readers[name] if graph.nodes[reader].op not in _OF_SHAPE]


def _is_last(graph: FlatGraph, name: str, aside: set[str]) -> bool:
    return not aside.isdisjoint(graph.readers[name]) and aside.issuperset(_readers_of_values(graph, name))


def _updates_only(graph: FlatGraph, name: str) -> bool:
    return all(
        _HOUSEKEEPING.fullmatch(graph.nodes[n].op) or GRADIENT.search(n) for n in _readers_of_values(graph, name)
    )
