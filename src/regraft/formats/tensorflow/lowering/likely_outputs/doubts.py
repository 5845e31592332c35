"""The ways in which a training graph can leave its outputs unclear. Each makes the guess a refusal."""

import itertools
import re
from collections.abc import Iterator

from regraft.formats.tensorflow.lowering.likely_outputs.evidence import Evidence, Names
from regraft.formats.tensorflow.lowering.likely_outputs.flow import has_own_name
from regraft.formats.tensorflow.lowering.likely_outputs.predictions import Prediction

MAX_KINDS_OF_OUTPUT = 12

_RECTIFIERS = ("Elu", "LeakyRelu", "Relu", "Relu6")

Doubt = tuple[str, Names]  # why the guess is weak, and what else may be meant


def _kept(e: Evidence, names: Names) -> list[Prediction]:
    serving = e.flow.upstream(names)
    return [prediction for prediction in e.scored if prediction.name in serving]


def untrained_layers_at_the_end(e: Evidence, names: Names) -> Iterator[Doubt]:
    for prediction in _kept(e, names):
        trunk = prediction.trunk
        at = next((at for at, name in enumerate(trunk) if at and name in e.layers.weights), len(trunk))
        if not prediction.by_loss_op and any(e.nodes[name].op in _RECTIFIERS for name in trunk[at:]):
            yield f"{trunk[at]} is not trained, and may be part of the network or of its loss", [trunk[at - 1]]


def factor_from_a_spare_input(e: Evidence, names: Names) -> Iterator[Doubt]:
    for prediction in _kept(e, names):
        for before, name in itertools.pairwise(prediction.trunk):
            spare = name in e.losses.of_spare_inputs and before not in e.losses.of_spare_inputs
            if spare and e.nodes[name].op == "Mul" and not has_own_name(e.nodes[prediction.name]):
                yield f"{name} multiplies by an input, which may be part of the network or a mask of its loss", [before]


def critic_with_no_optimiser(e: Evidence, names: Names) -> Iterator[Doubt]:
    """One last layer is applied both to data and to what other layers made."""
    last = {prediction.trunk[0] for prediction in _kept(e, names)}
    for group in e.layers.copies([name for name in e.layers.last if name in last]):
        for real, made in itertools.permutations(map(e.layers.needs, [*group[:2], *group[2:][-1:]]), 2):
            if real.variables < made.variables and real.inputs - made.inputs:
                reason = f"the layers up to {group[0]} may be part of the network, or a critic of it"
                yield reason, _given_to(e, real.variables)


def _given_to(e: Evidence, variables: set[str]) -> Names:
    """What the other layers give to those that have these variables."""
    theirs = [name for name, own in e.layers.weights.items() if own <= variables]
    made = e.flow.downstream(name for name, own in e.layers.weights.items() if not own <= variables)
    inside = e.flow.downstream(theirs)
    return [x for name in theirs for x in e.flow.operands[name] if x in made and x not in inside]


def no_result_of_the_last_layers(e: Evidence, names: Names) -> Iterator[Doubt]:
    serving = e.flow.upstream(names)
    if e.flow.is_for_training and not e.flow.fed and not any(name in serving for name in e.layers.last):
        yield "nothing that can be fetched shows where the last layers end", e.layers.last


def too_many_candidates(e: Evidence, names: Names) -> Iterator[Doubt]:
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
