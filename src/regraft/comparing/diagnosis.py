"""Choose where to experiment, and with which mistakes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from regraft.comparing import faults
from regraft.comparing.experiments import Lab, Outcome, Trial
from regraft.comparing.pairing import Pairing
from regraft.comparing.wiring import MOVING, WEIGHTY, Step
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError

_ROUNDING = 1.5e-6  # what one layer's own rounding commonly stays below
_NEAR, _FAR = 1, 3  # weighty steps between the last agreement and the mistake
_MOST_STEPS = 150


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
    wiring, pairs = pairing.source.wiring, pairing.pairs
    for name in (name for name in wiring.varying if name in pairs and _stands_out(pairing, name)):
        scope, pair = pairing.stretch([name]), pairs[name]
        lab = Lab(pairing, scope, [pair.name], fitting=False)
        try:
            if lab.error_before(name, pair) <= _ROUNDING:
                continue
        except RegraftError:
            continue
        winner = lab.best((_trials(lab, step, faults.SUBTLE) for step in wiring.in_order(scope)), len(scope))
        if winner and name in winner.explained:
            return _diagnosis(lab, winner, winner.changed)
    return None


def diagnose(pairing: Pairing, reach: int) -> Diagnosis | None:
    """`reach` is how many weighty steps may lie between a mistake and the first port tensor that can show it."""
    for depth in (_NEAR, max(_FAR, reach)):
        if found := _search(pairing, depth, mirrored=False):
            return found
    if pairing.port.evaluate is None:
        return None
    mirror = Pairing(pairing.port, pairing.source, pairing.tolerance, pairing.moved)
    mirror.restart()
    return _search(mirror, _NEAR, mirrored=True)


def _stands_out(pairing: Pairing, name: str) -> bool:
    error, wiring = pairing.pairs[name].error, pairing.source.wiring
    if error <= _ROUNDING or name not in wiring.maker or not pairing.anchored(name):
        return False
    if pairing.source.values[name].size < 16 or pairing.port.wiring.next_affine(pairing.pairs[name].name):
        return False
    anchors = {
        parent for each in pairing.stretch([name]) for parent in wiring.parents(each) if pairing.anchored(parent)
    }
    inherited = max((pairing.pairs[anchor].error for anchor in anchors if anchor in pairing.pairs), default=0)
    return error > 2 * inherited or error > 10 * _ROUNDING or name in pairing.restarted


def _search(pairing: Pairing, depth: int, mirrored: bool) -> Diagnosis | None:
    wiring, lost = pairing.source.wiring, pairing.lost()
    lab = Lab(pairing, pairing.stretch(lost), pairing.unexplained(), mirrored)
    near = [name for name, deep in wiring.depths(lost).items() if deep <= depth]
    steps = [*wiring.in_order(near), *wiring.in_order(pairing.stretch(near) - set(lost))][:_MOST_STEPS]
    tensors = [parent for step in steps for parent in wiring.parents(step.output)]
    tensors = [name for name in dict.fromkeys(tensors) if name in pairing.pairs or name in wiring.inputs]
    tensors += [name for name in wiring.outputs if name in near]
    lab.borders = [name for name in tensors if is_float(pairing.source.values[name].dtype)]

    def groups() -> Iterator[Iterable[Trial]]:
        raw = [] if mirrored else [name for name in lab.borders if _is_raw(pairing, name)]
        yield from (fault(lab, name) for name in raw for fault in faults.TO_INPUT)
        yield from (_trials(lab, step, faults.IN_STEP) for step in steps)
        yield from (fault(lab, name) for name in lab.borders for fault in faults.TO_TENSOR)
        yield from (fault(lab, step) for fault in faults.COSTLY for step in steps)

    winner = lab.best(groups(), patience=depth + 1)
    if winner is None:
        return None
    wrong = [name for name in winner.changed if name in set(lost)]
    return _diagnosis(lab, winner, wrong or winner.changed)


def _is_raw(pairing: Pairing, name: str) -> bool:
    """An input, perhaps already scaled or transposed, that no weights have touched."""
    wiring = pairing.source.wiring
    return not any(wiring.op(each) in WEIGHTY | {"Gather"} for each in wiring.ancestors([name]))


def _trials(lab: Lab, step: Step, mistakes: Sequence[faults.InStep]) -> Iterator[Trial]:
    for mistake in mistakes:
        yield from mistake(lab, step)


def _diagnosis(lab: Lab, winner: Outcome, wrong: Sequence[str]) -> Diagnosis:
    compared, found = winner.first
    first = next((name for name in wrong if lab.wiring.op(name) not in MOVING), wrong[0])
    complete = lab.fitting and lab.reproduces(winner.trial)
    if lab.mirrored:
        return Diagnosis(winner.trial, found.name, compared, found.name, winner.before, found.error, complete)
    return Diagnosis(winner.trial, first, found.name, compared, winner.before, found.error, complete)
