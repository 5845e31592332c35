"""Guess the outputs of a graph that has no signature.

The candidates are the tensors that nothing reads. Each rule then adds some or drops some. Where a training
graph can be read in two ways, `DOUBTS` say so, and the guess is a refusal that lists the candidates.
"""

import re
from collections.abc import Callable, Collection, Iterator

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, some
from regraft.core.traversal import reach
from regraft.formats.tensorflow.lowering.flat_graph import FlatGraph
from regraft.formats.tensorflow.lowering.input_types import GRADIENT
from regraft.formats.tensorflow.lowering.likely_outputs.doubts import DOUBTS
from regraft.formats.tensorflow.lowering.likely_outputs.evidence import Evidence, Names
from regraft.formats.tensorflow.lowering.likely_outputs.flow import OF_SHAPE, has_own_name
from regraft.formats.tensorflow.lowering.variables import UNSAVED
from regraft.lower.dataflow.conditions import Guards
from regraft.lower.dataflow.tracer import SWITCHES, Tracer

_OF_A_LIST = re.compile(r"TensorArray(Size)?V\d|TensorList(Reserve|FromTensor)|EmptyTensorList")
_LEFT_OVER = re.compile(r"(Exit|Merge|Switch)(_\d+)?|.*:\d+")
_SAVERS_INPUT = "saver_filename"  # `tf.saved_model.save` adds it to every graph
_FILE_NAMES = (_SAVERS_INPUT, "asset_path_initializer")
_SLOTS = {"TopK": 2, "TopKV2": 2, "CombinedNonMaxSuppression": 4}
_PROBABILITIES = ("Sigmoid", "Softmax")
_REPLACING = (*_PROBABILITIES, "Identity")


def likely_outputs(graph: FlatGraph, fed: Collection[Ref]) -> list[Ref]:
    _refuse_bare_saver(graph)
    evidence = Evidence(graph, fed)
    names = _unread(evidence)
    for rule in TRAINING_RULES if evidence.scores_a_network else INFERENCE_RULES:
        names = list(dict.fromkeys(rule(evidence, names)))
    if not names:
        Guards(Tracer(graph.nodes, graph.inputs, {}), map(Ref, graph.nodes))  # names a cycle, if that is why
        raise RegraftError("no tensor looks like an output", "name one with --fetch NAME")
    for doubts in DOUBTS if evidence.scores_a_network else ():
        for reason, rivals in doubts(evidence, names):
            candidates = f"the candidates are {', '.join(some(dict.fromkeys([*rivals, *names]), 30))}"
            raise RegraftError(f"the outputs cannot be guessed: {reason}", candidates, "choose with --fetch NAME")
    return [Ref(name, slot) for name in names for slot in range(_SLOTS.get(graph.nodes[name].op, 1))]


def _refuse_bare_saver(graph: FlatGraph) -> None:
    if _SAVERS_INPUT in graph.nodes and all(ref.node.startswith(_FILE_NAMES) for ref in graph.inputs):
        raise RegraftError(
            "the SavedModel has no signature, so its graph only saves and restores the weights",
            "save it again with one: tf.saved_model.save(model, folder, signatures=...)",
        )


def _ordinary(e: Evidence) -> Names:
    """The file's own nodes, but for inputs and chores."""
    own = (name for name, node in e.nodes.items() if not node.added)
    return [name for name in own if name not in e.flow.chores and name not in e.flow.sources]


def _unread(e: Evidence) -> Names:
    names = _ordinary(e)
    waited_for = {name for other in names for name in e.nodes[other].control}
    return _outside_branches(e, [name for name in names if not e.graph.readers[name] and name not in waited_for])


def _outside_branches(e: Evidence, names: Names) -> Names:
    """A tensor inside a branch or a loop cannot be fetched."""
    if not any(node.op in SWITCHES for node in e.nodes.values()):
        return names
    guards = Guards(Tracer(e.nodes, e.graph.inputs, {}), map(Ref, names))
    return [name for name in names if guards.of(Ref(name)) == frozenset() and e.nodes[name].op not in SWITCHES]


def _preferring(names: Names, wanted: Callable[[str], bool]) -> Names:
    return [name for name in names if wanted(name)] or names


# The rules


def drop_scores(e: Evidence, names: Names) -> Names:
    """Losses, metrics and statistics are no outputs."""
    return [name for name in names if not e.is_score(name)]


def add_predictions(e: Evidence, names: Names) -> Names:
    """What a loss or a metric is computed from is an output, though something reads it."""
    return _outside_branches(e, [prediction.name for prediction in e.scored]) + names


def add_decisions(e: Evidence, names: Names) -> Names:
    """A metric or a summary may be all that reads the probabilities, the best class or a result that has a name."""

    def readers(name: str) -> Iterator[str]:
        return (x for x in e.flow.consumers[name] if x not in e.flow.chores and not e.is_score(x))

    def is_wanted(node: Node) -> bool:
        return node.op in (*_PROBABILITIES, "ArgMax") or has_own_name(node) or node.name in e.losses.joins

    predictions = [prediction.name for prediction in e.scored]
    later = reach(predictions, readers)
    serving = e.flow.upstream(name for name in names if name in later and name not in predictions)
    return names + _outside_branches(e, [x for x in later if x not in serving and is_wanted(e.nodes[x])])


def drop_logits(e: Evidence, names: Names) -> Names:
    """Probabilities stand for their logits, and a copy that has a name for its original. The best class does not."""
    chosen = set(names)

    def is_replaced(name: str) -> bool:
        copies = reach([name], lambda x: (y for y in e.flow.consumers[x] if e.nodes[y].op in _REPLACING))
        return any(x in chosen and x != name for x in copies)

    return [name for name in names if has_own_name(e.nodes[name]) or not is_replaced(name)]


def prefer_inference_copies(e: Evidence, names: Names) -> Names:
    """A network is often built twice on the same variables. The copy that is not trained has no dropout or teacher."""
    fed = e.flow.after(e.flow.sources, stop=OF_SHAPE)
    serving = e.flow.upstream(name for name in names if not _is_left_over(e.graph, e.nodes[name]))
    spare = {e.layers.weights[x] for x in e.layers.last if x in serving and x in fed and x not in e.losses.minimised}
    trained = (x for x in e.layers.last if x in e.losses.minimised and e.layers.weights[x] in spare - {frozenset()})
    replaced = e.flow.downstream(trained)
    return _preferring(names, lambda name: name not in replaced)


def add_logged_results(e: Evidence, names: Names) -> Names:
    """If nothing scores the last layers and nothing is made of them, then what they give is logged or stored."""
    serving = e.flow.upstream(names)
    if any(name in serving for name in e.layers.last):
        return names
    return _outside_branches(e, [prediction.name for prediction in e.predictions.logged()]) + names


def add_stored_results(e: Evidence, names: Names) -> Names:
    """If no unread tensor depends on the inputs, the results are those that only chores read."""
    if any(name in e.computed for name in names):
        return names

    def is_stored(name: str) -> bool:
        readers = [x for x in e.graph.readers[name] if e.nodes[x].op not in OF_SHAPE]
        return bool(readers) and all(x in e.flow.chores for x in readers)

    return _outside_branches(e, [name for name in _ordinary(e) if name in e.computed and is_stored(name)]) or names


def drop_unsaved_copies(e: Evidence, names: Names) -> Names:
    """A notebook that builds its network again leaves the old one in the graph, with no values."""
    stale = e.flow.after(name for name, node in e.nodes.items() if node.problem == UNSAVED)
    return _preferring(names, lambda name: name not in stale)


def prefer_named_exports(e: Evidence, names: Names) -> Names:
    """A graph that still has its saver was never pruned. If an exporter named its results, other ends are litter."""
    named = [name for name in names if "/" not in name and has_own_name(e.nodes[name])]
    unpruned = not e.flow.is_for_training and any(node.op.startswith("Save") for node in e.nodes.values())
    return named if unpruned and any(e.nodes[name].op == "Identity" for name in named) else names


def prefer_results_of_layers(e: Evidence, names: Names) -> Names:
    """Learning rates, counters and prepared inputs are no outputs."""
    return _preferring(names, e.computed.__contains__)


def prefer_results_of_inputs(e: Evidence, names: Names) -> Names:
    """Nor are constants."""
    return _preferring(names, e.flow.decided_by(e.flow.sources).__contains__)


def prefer_results_of_what_is_fed(e: Evidence, names: Names) -> Names:
    """The user who names an input wants what depends on it."""
    return _preferring(names, e.flow.decided_by(ref.node for ref in e.flow.fed).__contains__)


def drop_left_overs(e: Evidence, names: Names) -> Names:
    """Such as a loop's counter, a branch's second result, a list or a shape, which TensorFlow makes unasked."""
    predictions = {prediction.name for prediction in e.scored} if e.scores_a_network else set()
    return _preferring(names, lambda name: name in predictions or not _is_left_over(e.graph, e.nodes[name]))


def drop_unused_quantisers(e: Evidence, names: Names) -> Names:
    """The graph transform `quantize_nodes` joins neighbouring 8-bit ops, and leaves the steps that lay between them."""
    return _preferring(names, lambda name: e.nodes[name].op != "QuantizeV2" or "_eightbit" not in name)


def _is_left_over(graph: FlatGraph, node: Node) -> bool:
    if node.op in OF_SHAPE or _OF_A_LIST.fullmatch(node.op) or GRADIENT.search(node.name):
        return True
    if node.original_op in ("While", "StatelessWhile"):
        return True
    base = node.name.rpartition("/")[2]
    if node.op == "Identity" and node.inputs and re.fullmatch(r"pred_id|(Identity(_\d+)?)", base) and "/" in node.name:
        source = graph.nodes.get(node.inputs[0].node)
        return base == "pred_id" or (source is not None and source.op in ("Exit", "Merge"))
    return _LEFT_OVER.fullmatch(base) is not None or (node.op in ("Exit", "Merge") and "/" in node.name)


TRAINING_RULES = (
    drop_scores,
    add_predictions,
    add_decisions,
    drop_logits,
    add_logged_results,
    drop_unsaved_copies,
    prefer_inference_copies,
    prefer_named_exports,
    prefer_results_of_layers,
    prefer_results_of_what_is_fed,
    drop_left_overs,
)
INFERENCE_RULES = (
    add_stored_results,
    drop_unsaved_copies,
    prefer_named_exports,
    drop_unused_quantisers,
    prefer_results_of_inputs,
    prefer_results_of_what_is_fed,
    drop_left_overs,
)
