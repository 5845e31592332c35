"""Choose the trial that explains the most, and prove it on inputs that played no part in choosing it.

The proof reaches the outputs in two parts. Here, the mistake must reproduce tensors of the port that lie on every path
from it to the outputs. Those become anchors, from which the rest of the network must agree or show its own faults.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from regraft.comparing.experiments import Lab, Trial
from regraft.comparing.outcomes import GAIN, TrialResult, follow
from regraft.comparing.pairing import Pairing
from regraft.core.errors import RegraftError

_EXACT = 0.05  # of the tolerance: a trial that comes this close cannot be bettered
_NEAR = 0.1  # a trial that comes this close may be one of two mistakes in a layer
_SLACK = 3  # rounding differs from one input to the next


@dataclass(frozen=True)
class Proof:
    """`error` is what is left at the first explained tensor: on `fresh` inputs, unless none could show the fault."""

    outcome: TrialResult
    error: float
    fresh: bool


class Search:
    """`again` gives the lab's pairing on fresh inputs, if both sides can be run again.

    `nearest` is the trial that came closest to a tensor of the other side without reaching it.
    """

    def __init__(self, lab: Lab, again: Callable[[], Pairing | None], patience: int) -> None:
        self.lab, self._again, self._patience = lab, again, patience
        self.nearest: TrialResult | None = None

    def best(self, groups: Iterable[Iterable[Trial]]) -> Proof | None:
        """It stops after the first group that leaves no doubt, or when the budget is spent."""
        winner = None
        for trials in groups:
            for outcome in reversed(list(self._explaining(trials))):
                if winner and not _beats(outcome, winner.outcome):
                    break
                winner = self.prove(outcome) or winner
            if self.lab.budget.spent or (winner and _leaves_no_doubt(winner.outcome)):
                break
        return winner

    def prove(self, outcome: TrialResult) -> Proof | None:
        """None if the trial fails on fresh inputs."""
        pairing = self._again()
        if pairing and _same_shapes(outcome, pairing):
            lab = self.lab.on(pairing)
            try:
                values = outcome.repeated(lab)
            except RegraftError:
                return None
            errors = {name: lab.error(values[name], found) for name, found in outcome.explained.items()}
            bounds = (max(pairing.tolerance, _SLACK * found.error) for found in outcome.explained.values())
            if not all(error <= bound for error, bound in zip(errors.values(), bounds, strict=True)):
                return None
            name, found = next(iter(outcome.explained.items()))
            if name not in lab.wiring.maker or lab.error_before(name, found) > GAIN * errors[name]:
                return Proof(outcome, errors[name], fresh=True)
            if errors[name] > _SLACK * found.error + _EXACT * pairing.tolerance:
                return None
        # With one run only, the evidence must be a later tensor than the one that the trial was chosen by.
        return Proof(outcome, outcome.error, fresh=False) if len(outcome.explained) > 1 or outcome.ends else None

    def _explaining(self, trials: Iterable[Trial]) -> Iterator[TrialResult]:
        """Each is better than those before. Of equals the first is kept, for the likelier trials come first."""
        kept: list[TrialResult] = []
        seeking = self.lab.fitting
        for trial in _until_refused(trials):
            near = (self.nearest.miss / 2 if self.nearest else _NEAR) if seeking and not trial.omits else 0
            outcome = follow(self.lab, trial, self._patience, near=near)
            if outcome.closed and (outcome.settled or not trial.omits):
                if all(_beats(outcome, other) for other in kept):
                    kept.append(replace(outcome, values=dict.fromkeys(outcome.values)))  # frees the arrays
                    yield kept[-1]
            elif outcome.miss <= near and not outcome.explained:
                self.nearest = outcome
            if self.lab.budget.spent:
                return


def _merit(outcome: TrialResult) -> tuple[bool, bool, int, int]:
    return outcome.ends, outcome.joined, outcome.settled, len(outcome.explained)


def _beats(outcome: TrialResult, other: TrialResult) -> bool:
    ours, theirs = _merit(outcome), _merit(other)
    return ours > theirs or (ours == theirs and outcome.error < other.error / 2)


def _leaves_no_doubt(outcome: TrialResult) -> bool:
    """Between parallel branches, the wrong exchange explains as many tensors as the right one, until they join."""
    lab = outcome.lab
    reaches_next = len(outcome.explained) > 2 or any(lab.wiring.feeds_weights(name) for name in outcome.explained)
    exact = outcome.error <= _EXACT * lab.pairing.tolerance
    return (outcome.ends or (outcome.joined and reaches_next)) and exact


def _same_shapes(outcome: TrialResult, other: Pairing) -> bool:
    """A detector finds another number of boxes on other inputs, and then the pairs do not carry over."""
    lab = outcome.lab
    ours = lab.pairing.stretch(outcome.explained)
    ours |= {parent for name in ours for parent in lab.wiring.parents(name)}
    theirs = [found.name for name in ours if (found := outcome.explained.get(name) or lab.pairing.pairs.get(name))]
    sides = (ours, lab.ours, other.source), (theirs, lab.theirs, other.port)
    return all(np.shape(a.values.get(x, 0)) == np.shape(b.values.get(x, 0)) for names, a, b in sides for x in names)


def _until_refused(trials: Iterable[Trial]) -> Iterator[Trial]:
    """A step whose inputs cannot be worked out offers no trials."""
    try:
        yield from trials
    except RegraftError:
        return
