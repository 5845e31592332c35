"""Choose where to experiment, and with which mistakes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.comparing import faults
from regraft.comparing.experiments import Lab, Outcome, Trial
from regraft.comparing.pairing import Pairing
from regraft.comparing.wiring import MOVING, WEIGHTY, Step
from regraft.core.errors import RegraftError

_ROUNDING = 1.5e-6  # what one layer's own rounding commonly stays below
_NEAR, _FAR = 1, 3  # weighty steps between the last agreement and the mistake
_MOST_STEPS = 150
_BUDGET, _LONG_SHOT = 2e9, 1e8  # elements computed in a search, and in a far one if the port showed every tensor
_LEAST_VALUES = 16  # the rounding of fewer could be reproduced by chance


@dataclass(frozen=True)
class Diagnosis:
    """A mistake that reproduces the port. It first shows in the tensors `source` and `port`.

    before, after  the error there without the mistake, and with it.
    compared       the source's tensor that holds the same layer's result as `port`.
    complete       whether the mistake reproduces the port's outputs too, so that it is the only one.
    """

    trial: Trial
    source: str
    port: str
    compared: str
    before: float
    after: float
    complete: bool


def subtle(pairing: Pairing) -> Diagnosis | None:
    """Look into each pair that agrees, yet by less than rounding would allow. Only a proven cause counts."""
    wiring, port = pairing.source.wiring, pairing.port
    for name in (name for name in wiring.varying if name in pairing.pairs and _stands_out(pairing, name)):
        scope, pair = pairing.stretch([name]), pairing.pairs[name]
        depth, lab = wiring.depths(scope)[name], Lab(pairing, scope, [pair.name], fitting=False)
        try:
            error = lab.error_before(name, pair)
        except RegraftError:
            continue
        excess = error / (_ROUNDING * math.sqrt(max(1, depth)))
        if excess <= 1 or pairing.find(name, pairing.replayed(name), min(error / 3, pairing.tolerance)):
            continue  # it is rounding, or the true counterpart is a neighbour with almost the same values
        mistakes = faults.IN_STEP if depth > 1 and excess > 5 else faults.SUBTLE  # a large error may have faded
        if winner := lab.best((_trials(lab, step, mistakes) for step in wiring.in_order(scope)), depth):
            taken = {each.name for each in pairing.pairs.values()} - {pair.name}
            between = (
                port.wiring.ancestors([pair.name], taken.__contains__) if port.evaluate else port.values.keys() - taken
            )
            wider = Lab(pairing, scope, [each for each in port.floats if each in between], fitting=False)
            earliest = wider.outcome(winner.trial, depth)
            if sum(pairing.source.values[each].size for each in {name, *earliest.explained}) >= _LEAST_VALUES:
                return _diagnosis(lab, earliest if earliest.explained else winner, winner.changed)
    return None


def diagnose(pairing: Pairing, reach: int) -> Diagnosis | None:
    """`reach` is how many weighty steps may lie between a mistake and the first port tensor that can show it."""
    found = _search(pairing, _NEAR)
    if found is None and pairing.port.evaluate:
        mirror = Pairing(pairing.port, pairing.source, pairing.tolerance, pairing.moved)
        mirror.restart()
        found = _search(mirror, _NEAR, mirrored=True)
    return found or _search(pairing, max(_FAR, reach))


def _stands_out(pairing: Pairing, name: str) -> bool:
    error, wiring = pairing.pairs[name].error, pairing.source.wiring
    if error <= _ROUNDING or name not in wiring.maker or not pairing.anchored(name):
        return False
    if pairing.port.wiring.next_affine(pairing.pairs[name].name):
        return False
    anchors = {
        parent for each in pairing.stretch([name]) for parent in wiring.parents(each) if pairing.anchored(parent)
    }
    inherited = max((pairing.pairs[anchor].error for anchor in anchors if anchor in pairing.pairs), default=0)
    return error > 2 * inherited or error > 10 * _ROUNDING or name in pairing.restarted


def _search(pairing: Pairing, depth: int, mirrored: bool = False) -> Diagnosis | None:
    wiring, lost = pairing.source.wiring, pairing.lost()
    root = pairing.port.wiring.root
    taken = {root(pair.name) for pair in pairing.pairs.values()}  # one that vouches for nothing still needs no cause
    lab = Lab(pairing, pairing.stretch(lost), [x for x in pairing.unexplained() if root(x) not in taken], mirrored)
    near = [name for name, deep in wiring.depths(lost).items() if deep <= depth]
    steps = [*wiring.in_order(near), *wiring.in_order(pairing.stretch(near) - set(lost))][:_MOST_STEPS]
    tensors = [parent for step in steps for parent in wiring.parents(step.output)]
    tensors = [name for name in dict.fromkeys(tensors) if name in pairing.pairs or name in wiring.inputs]
    tensors += [name for name in wiring.outputs if name in near]
    lab.borders = list(filter(set(pairing.source.floats).__contains__, tensors))

    def groups() -> Iterator[Iterable[Trial]]:
        raw = [] if mirrored else [name for name in lab.borders if _is_raw(pairing, name)]
        yield from (fault(lab, name) for name in raw for fault in faults.TO_INPUT)
        yield from (_trials(lab, step, faults.IN_STEP) for step in steps)
        yield from (fault(lab, name) for name in lab.borders for fault in faults.TO_TENSOR)
        if depth == _NEAR or not pairing.port.evaluate:
            yield from (fault(lab, step) for fault in faults.COSTLY for step in steps)

    budget = _LONG_SHOT if depth > _NEAR and pairing.port.evaluate else _BUDGET
    winner = lab.best(groups(), depth, budget)
    if winner is None and (first := lab.nearest):
        lab.assume(first)
        later = [step for step in steps if step.output in first.values]
        winner = lab.best((_after(first.trial, _trials(lab, step, faults.IN_STEP)) for step in later), depth, budget)
        if winner:
            winner.changed[:0] = first.changed
    if winner is None:
        return None
    wrong = list(filter(set(lost).__contains__, winner.changed))
    return _diagnosis(lab, winner, wrong or winner.changed)


def _after(first: Trial, trials: Iterable[Trial]) -> Iterator[Trial]:
    """Two mistakes that a folded layer shows only together."""
    for second in (trial for trial in trials if trial.values):
        finding, fix = f"{first.finding}; besides, {second.finding}", f"{first.fix}; then {second.fix}"
        yield Trial(first.kind, {**first.values, **second.values}, finding, fix, second.omits)


def _is_raw(pairing: Pairing, name: str) -> bool:
    """An input, perhaps already scaled or transposed, that no weights have touched."""
    wiring = pairing.source.wiring
    return not any(wiring.op(each) in WEIGHTY | {"Gather"} for each in wiring.ancestors([name]))


def _trials(lab: Lab, step: Step, mistakes: Sequence[faults.InStep]) -> Iterator[Trial]:
    tensors = map(lab.value, (step.output, *lab.wiring.parents(step.output)))
    if all(np.size(tensor) for tensor in tensors):  # a detector that finds nothing leaves them empty
        for mistake in mistakes:
            yield from mistake(lab, step)


def _diagnosis(lab: Lab, winner: Outcome, wrong: Sequence[str]) -> Diagnosis:
    """Steps that only move values are not layers, unless padding is the fault."""
    passive = MOVING if winner.trial.kind == "padding" else MOVING | {"Pad"}
    first, compared = (
        next((name for name in names if lab.wiring.op(name) not in passive), names[0])
        for names in (wrong, list(winner.explained))
    )
    if lab.wiring.op(first) == "Mul" and lab.wiring.maker.get(compared) in lab.wiring.chain(lab.wiring.maker[first]):
        first = compared  # a normalisation that is spelt out goes by its result
    found = winner.explained[compared]
    figures = lab.error_before(compared, found), found.error, winner.complete
    if lab.mirrored:
        return Diagnosis(winner.trial, found.name, compared, found.name, *figures)
    return Diagnosis(winner.trial, first, found.name, compared, *figures)
