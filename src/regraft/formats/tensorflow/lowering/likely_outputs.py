"""Guess the outputs of a graph that has no signature.

The candidates are the tensors that nothing reads. Each rule then adds some or drops some. Where a training
graph can be read in two ways, `DOUBTS` say so, and the guess is a refusal that lists the candidates.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, some
from regraft.core.traversal import reach
from regraft.formats.tensorflow.lowering.edges import OF_SHAPE, Flow, has_own_name
from regraft.formats.tensorflow.lowering.flat_graph import FlatGraph
from regraft.formats.tensorflow.lowering.input_types import GRADIENT
from regraft.formats.tensorflow.lowering.losses import Losses
from regraft.formats.tensorflow.lowering.predictions import Prediction, Predictions
from regraft.formats.tensorflow.lowering.trained_layers import Layers
from regraft.formats.tensorflow.lowering.variables import UNSAVED
from regraft.lower.dataflow.conditions import Guards
from regraft.lower.dataflow.tracer import SWITCHES, Tracer

MAX_KINDS_OF_OUTPUT = 12

_OF_A_LIST = re.compile(r"TensorArray(Size)?V\d|TensorList(Reserve|FromTensor)|EmptyTensorList")
_LEFT_OVER = re.compile(r"(Exit|Merge|Switch)(_\d+)?|.*:\d+")
_SAVERS_INPUT = "saver_filename"  # `tf.saved_model.save` adds it to every graph
_FILE_NAMES = (_SAVERS_INPUT, "asset_path_initializer")
_SLOTS = {"TopK": 2, "TopKV2": 2, "CombinedNonMaxSuppression": 4}
_PROBABILITIES = ("Sigmoid", "Softmax")
_REPLACING = (*_PROBABILITIES, "Identity")
_RECTIFIERS = ("Elu", "LeakyRelu", "Relu", "Relu6")

Names = list[str]
Doubt = tuple[str, Names]  # why the guess is weak, and what else may be meant


class _Evidence:
    """What the rules ask about a graph. Only one that trains or logs a network has its losses looked for."""

    def __init__(self, graph: FlatGraph, fed: Collection[Ref]) -> None:
        self.graph, self.nodes, self.flow = graph, graph.nodes, Flow(graph, fed)
        logs = any("Summary" in node.op for node in graph.nodes.values())
        self.scores_a_network = (logs or self.flow.is_for_training) and bool(self.layers.weights)

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.flow)

    @cached_property
    def losses(self) -> Losses:
        return Losses(self.flow, self.layers)

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions(self.flow, self.layers, self.losses)

    @cached_property
    def scored(self) -> list[Prediction]:
        return self.predictions.scored()

    @cached_property
    def computed(self) -> Collection[str]:
        """What comes of the layers, or in a graph that scores none, of the inputs."""
        return self.flow.after(self.layers.weights if self.scores_a_network else self.flow.sources, stop=OF_SHAPE)

    def is_score(self, name: str) -> bool:
        return name in self.losses.labelled or name in self.losses.scalars or name in self.losses.minimised


def likely_outputs(graph: FlatGraph, fed: Collection[Ref]) -> list[Ref]:
    _refuse_bare_saver(graph)
    evidence = _Evidence(graph, fed)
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


def _ordinary(e: _Evidence) -> Names:
    """The file's own nodes, but for inputs and chores."""
    own = (name for name, node in e.nodes.items() if not node.added)
    return [name for name in own if name not in e.flow.chores and name not in e.flow.sources]


def _unread(e: _Evidence) -> Names:
    names = _ordinary(e)
    waited_for = {name for other in names for name in e.nodes[other].control}
    return _outside_branches(e, [name for name in names if not e.graph.readers[name] and name not in waited_for])


def _outside_branches(e: _Evidence, names: Names) -> Names:
    """A tensor inside a branch or a loop cannot be fetched."""
    if not any(node.op in SWITCHES for node in e.nodes.values()):
        return names
    guards = Guards(Tracer(e.nodes, e.graph.inputs, {}), map(Ref, names))
    return [name for name in names if guards.of(Ref(name)) == frozenset() and e.nodes[name].op not in SWITCHES]


def _preferring(names: Names, wanted: Callable[[str], bool]) -> Names:
    return [name for name in names if wanted(name)] or names


# The rules


def drop_scores(e: _Evidence, names: Names) -> Names:
    """Losses, metrics and statistics are no outputs."""
    return [name for name in names if not e.is_score(name)]


def add_predictions(e: _Evidence, names: Names) -> Names:
    """What a loss or a metric is computed from is an output, though something reads it."""
    return _outside_branches(e, [prediction.name for prediction in e.scored]) + names


def add_decisions(e: _Evidence, names: Names) -> Names:
    """A metric or a summary may be all that reads the probabilities, the best class or a result that has a name."""

    def readers(name: str) -> Iterator[str]:
        return (x for x in e.flow.consumers[name] if x not in e.flow.chores and not e.is_score(x))

    def is_wanted(node: Node) -> bool:
        return node.op in (*_PROBABILITIES, "ArgMax") or has_own_name(node) or node.name in e.losses.joins

    predictions = [prediction.name for prediction in e.scored]
    later = reach(predictions, readers)
    serving = e.flow.upstream(name for name in names if name in later and name not in predictions)
    return names + _outside_branches(e, [x for x in later if x not in serving and is_wanted(e.nodes[x])])


def drop_logits(e: _Evidence, names: Names) -> Names:
    """Probabilities stand for their logits, and a copy that has a name for its original. The best class does not."""
    chosen = set(names)

    def is_replaced(name: str) -> bool:
        copies = reach([name], lambda x: (y for y in e.flow.consumers[x] if e.nodes[y].op in _REPLACING))
        return any(x in chosen and x != name for x in copies)

    return [name for name in names if has_own_name(e.nodes[name]) or not is_replaced(name)]


def prefer_inference_copies(e: _Evidence, names: Names) -> Names:
    """A network is often built twice on the same variables. The copy that is not trained has no dropout or teacher."""
    fed = e.flow.after(e.flow.sources, stop=OF_SHAPE)
    serving = e.flow.upstream(name for name in names if not _is_left_over(e.graph, e.nodes[name]))
    spare = {e.layers.weights[x] for x in e.layers.last if x in serving and x in fed and x not in e.losses.minimised}
    trained = (x for x in e.layers.last if x in e.losses.minimised and e.layers.weights[x] in spare - {frozenset()})
    replaced = e.flow.downstream(trained)
    return _preferring(names, lambda name: name not in replaced)


def add_logged_results(e: _Evidence, names: Names) -> Names:
    """If nothing scores the last layers and nothing is made of them, then what they give is logged or stored."""
    serving = e.flow.upstream(names)
    if any(name in serving for name in e.layers.last):
        return names
    return _outside_branches(e, [prediction.name for prediction in e.predictions.logged()]) + names


def add_stored_results(e: _Evidence, names: Names) -> Names:
    """If no unread tensor depends on the inputs, the results are those that only chores read."""
    if any(name in e.computed for name in names):
        return names

    def is_stored(name: str) -> bool:
        readers = [x for x in e.graph.readers[name] if e.nodes[x].op not in OF_SHAPE]
        return bool(readers) and all(x in e.flow.chores for x in readers)

    return _outside_branches(e, [name for name in _ordinary(e) if name in e.computed and is_stored(name)]) or names


def drop_unsaved_copies(e: _Evidence, names: Names) -> Names:
    """A notebook that builds its network again leaves the old one in the graph, with no values."""
    stale = e.flow.after(name for name, node in e.nodes.items() if node.problem == UNSAVED)
    return _preferring(names, lambda name: name not in stale)


def prefer_named_exports(e: _Evidence, names: Names) -> Names:
    """A graph that still has its saver was never pruned. If an exporter named its results, other ends are litter."""
    named = [name for name in names if "/" not in name and has_own_name(e.nodes[name])]
    unpruned = not e.flow.is_for_training and any(node.op.startswith("Save") for node in e.nodes.values())
    return named if unpruned and any(e.nodes[name].op == "Identity" for name in named) else names


def prefer_results_of_layers(e: _Evidence, names: Names) -> Names:
    """Learning rates, counters and prepared inputs are no outputs."""
    return _preferring(names, e.computed.__contains__)


def prefer_results_of_inputs(e: _Evidence, names: Names) -> Names:
    """Nor are constants."""
    return _preferring(names, e.flow.decided_by(e.flow.sources).__contains__)


def prefer_results_of_what_is_fed(e: _Evidence, names: Names) -> Names:
    """The user who names an input wants what depends on it."""
    return _preferring(names, e.flow.decided_by(ref.node for ref in e.flow.fed).__contains__)


def drop_left_overs(e: _Evidence, names: Names) -> Names:
    """Such as a loop's counter, a branch's second result, a list or a shape, which TensorFlow makes unasked."""
    predictions = {prediction.name for prediction in e.scored} if e.scores_a_network else set()
    return _preferring(names, lambda name: name in predictions or not _is_left_over(e.graph, e.nodes[name]))


def drop_unused_quantisers(e: _Evidence, names: Names) -> Names:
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


# The doubts


def _kept(e: _Evidence, names: Names) -> list[Prediction]:
    serving = e.flow.upstream(names)
    return [prediction for prediction in e.scored if prediction.name in serving]


def untrained_layers_at_the_end(e: _Evidence, names: Names) -> Iterator[Doubt]:
    for prediction in _kept(e, names):
        trunk = prediction.trunk
        at = next((at for at, name in enumerate(trunk) if at and name in e.layers.weights), len(trunk))
        if not prediction.by_loss_op and any(e.nodes[name].op in _RECTIFIERS for name in trunk[at:]):
            yield f"{trunk[at]} is not trained, and may be part of the network or of its loss", [trunk[at - 1]]


def factor_from_a_spare_input(e: _Evidence, names: Names) -> Iterator[Doubt]:
    for prediction in _kept(e, names):
        for before, name in itertools.pairwise(prediction.trunk):
            spare = name in e.losses.of_spare_inputs and before not in e.losses.of_spare_inputs
            if spare and e.nodes[name].op == "Mul" and not has_own_name(e.nodes[prediction.name]):
                yield f"{name} multiplies by an input, which may be part of the network or a mask of its loss", [before]


def critic_with_no_optimiser(e: _Evidence, names: Names) -> Iterator[Doubt]:
    """One last layer is applied both to data and to what other layers made."""
    last = {prediction.trunk[0] for prediction in _kept(e, names)}
    for group in e.layers.copies([name for name in e.layers.last if name in last]):
        for real, made in itertools.permutations(map(e.layers.needs, [*group[:2], *group[2:][-1:]]), 2):
            if real.variables < made.variables and real.inputs - made.inputs:
                reason = f"the layers up to {group[0]} may be part of the network, or a critic of it"
                yield reason, _given_to(e, real.variables)


def _given_to(e: _Evidence, variables: set[str]) -> Names:
    """What the other layers give to those that have these variables."""
    theirs = [name for name, own in e.layers.weights.items() if own <= variables]
    made = e.flow.downstream(name for name, own in e.layers.weights.items() if not own <= variables)
    inside = e.flow.downstream(theirs)
    return [x for name in theirs for x in e.flow.operands[name] if x in made and x not in inside]


def no_result_of_the_last_layers(e: _Evidence, names: Names) -> Iterator[Doubt]:
    serving = e.flow.upstream(names)
    if e.flow.is_for_training and not e.flow.fed and not any(name in serving for name in e.layers.last):
        yield "nothing that can be fetched shows where the last layers end", e.layers.last


def too_many_candidates(e: _Evidence, names: Names) -> Iterator[Doubt]:
    """The steps of an unrolled loop, and the towers of a network, count as one."""
    if len({re.sub(r"[_\d]", "", name) for name in names}) > MAX_KINDS_OF_OUTPUT:
        yield f"{len(names):,} tensors look alike as outputs", []


DOUBTS = (
    untrained_layers_at_the_end,
    factor_from_a_spare_input,
    critic_with_no_optimiser,
    no_result_of_the_last_layers,
    too_many_candidates,
)
