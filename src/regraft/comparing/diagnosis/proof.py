"""Choose the trial that explains the most, and prove it on inputs that played no part in choosing it.

The proof reaches the outputs in two parts. Here, the mistake must reproduce tensors of the port that lie on every path
from it to the outputs. Those become anchors, from which the rest of the network must agree or show its own faults.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial
from regraft.comparing.diagnosis.trial_results import GAIN, TrialResult, follow
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.trace import Trace

_EXACT = 0.05  # of the tolerance: a trial that comes this close cannot be bettered
_NEAR = 0.1  # a trial that comes this close may be one of two mistakes in a layer
_SLACK = 3  # rounding differs from one input to the next


# Traces of the source and of the port on fresh inputs, with the same shapes and tensor names as the first two.
# They are made at the first call and then kept. The answer is None if a side cannot be run again, as a dump cannot.
Fresh = Callable[[], tuple[Trace, Trace] | None]


@dataclass(frozen=True)
class Proof:
    """`error` is what is left at the first explained tensor: on `fresh` inputs, unless none could show the fault."""

    result: TrialResult
    error: float
    fresh: bool


class Search:
    """`again` gives the lab's pairing on fresh inputs, if both sides can be run again.

    `nearest` is the trial that came closest to a tensor of the other side without reaching it.
    """

    def __init__(self, lab: Lab, again: Callable[[], TensorPairing | None], patience: int) -> None:
        self.lab, self._again, self._patience = lab, again, patience
        self.nearest: TrialResult | None = None

    def best(self, groups: Iterable[Iterable[Trial]]) -> Proof | None:
        """It stops after the first group that leaves no doubt, or when the budget is spent."""
        winner = None
        for trials in groups:
            for result in reversed(list(self._explaining(trials))):
                if winner and not _beats(result, winner.result):
                    break
                winner = self.prove(result) or winner
            if self.lab.budget.spent or (winner and _leaves_no_doubt(winner.result)):
                break
        return winner

    def prove(self, result: TrialResult) -> Proof | None:
        """None if the trial fails on fresh inputs."""
        pairing = self._again()
        if pairing and _same_shapes(result, pairing):
            lab = self.lab.on(pairing)
            try:
                values = result.repeated(lab)
            except RegraftError:
                return None
            errors = {name: lab.error(values[name], found) for name, found in result.explained.items()}
            bounds = (max(pairing.tolerance, _SLACK * found.error) for found in result.explained.values())
            if not all(error <= bound for error, bound in zip(errors.values(), bounds, strict=True)):
                return None
            name, found = next(iter(result.explained.items()))
            if name not in lab.graph.maker or lab.error_before(name, found) > GAIN * errors[name]:
                return Proof(result, errors[name], fresh=True)
            if errors[name] > _SLACK * found.error + _EXACT * pairing.tolerance:
                return None
        # With one run only, the evidence must be a later tensor than the one that the trial was chosen by.
        return Proof(result, result.error, fresh=False) if len(result.explained) > 1 or result.ends else None

    def _explaining(self, trials: Iterable[Trial]) -> Iterator[TrialResult]:
        """Each is better than those before. Of equals the first is kept, for the likelier trials come first."""
        kept: list[TrialResult] = []
        seeking = self.lab.fitting
        for trial in _until_refused(trials):
            near = (self.nearest.miss / 2 if self.nearest else _NEAR) if seeking and not trial.omits else 0
            result = follow(self.lab, trial, self._patience, near=near)
            if result.closed and (result.settled or not trial.omits):
                if all(_beats(result, other) for other in kept):
                    kept.append(replace(result, values=dict.fromkeys(result.values, np.empty(0))))  # frees the arrays
                    yield kept[-1]
            elif result.miss <= near and not result.explained:
                self.nearest = result
            if self.lab.budget.spent:
                return


def _merit(result: TrialResult) -> tuple[bool, bool, int, int]:
    return result.ends, result.joined, result.settled, len(result.explained)


def _beats(result: TrialResult, other: TrialResult) -> bool:
    ours, theirs = _merit(result), _merit(other)
    return ours > theirs or (ours == theirs and result.error < other.error / 2)


def _leaves_no_doubt(result: TrialResult) -> bool:
    """Between parallel branches, the wrong exchange explains as many tensors as the right one, until they join."""
    lab = result.lab
    reaches_next = len(result.explained) > 2 or any(lab.graph.feeds_weights(name) for name in result.explained)
    exact = result.error <= _EXACT * lab.pairing.tolerance
    return (result.ends or (result.joined and reaches_next)) and exact


def _same_shapes(result: TrialResult, other: TensorPairing) -> bool:
    """A detector finds another number of boxes on other inputs, and then the pairs do not carry over."""
    lab = result.lab
    ours = lab.pairing.stretch(result.explained)
    ours |= {parent for name in ours for parent in lab.graph.parents(name)}
    theirs = [found.name for name in ours if (found := result.explained.get(name) or lab.pairing.pairs.get(name))]
    sides = (ours, lab.ours, other.source), (theirs, lab.theirs, other.port)
    return all(np.shape(a.values.get(x, 0)) == np.shape(b.values.get(x, 0)) for names, a, b in sides for x in names)


def _until_refused(trials: Iterable[Trial]) -> Iterator[Trial]:
    """A step whose inputs cannot be worked out offers no trials."""
    try:
        yield from trials
    except RegraftError:
        return
