"""Find a cause by experiment: make a mistake in the source, and see whether the port's values come out.

A trial replaces some tensors of the source. What follows is computed again, from the port's own values at the anchors,
and looked up among the port's unexplained tensors. The trial that explains the most of them wins.

Some mistakes can only be undone, not made: a source may hold its epsilon folded into constants. So the same trials are
also run *mirrored*, on the port, to see whether the source's values come out.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from regraft.comparing import measures
from regraft.comparing.catalogue import Catalogue, Counterpart
from regraft.comparing.evidence import telling
from regraft.comparing.pairing import Pairing
from regraft.comparing.wiring import MOVING, Step
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError

_GAIN = 5  # a trial must cut the error by this much
_EXACT = 0.05  # of the tolerance: a trial that comes this close cannot be bettered
_NEAR = 0.1  # a trial that comes this close may be one of two mistakes in a layer
_ENOUGH = 5  # tensors explained
_MOST_RUNS = 20_000  # of a step


@dataclass(frozen=True)
class Trial:
    """`values` are the tensors as the mistake makes them. `finding` and `fix` are for the reader, should it win.

    A trial that `omits` something must explain more than a port's half-way result, which lacks it rightly.
    """

    kind: str
    values: Mapping[str, Any]
    finding: str
    fix: str
    omits: bool = False


@dataclass
class Outcome:
    """`explained` maps our tensors to those of the other side that the trial reproduces.

    `settled` counts those that are no half-way result. It is `complete` if it reproduces the outputs too.
    """

    trial: Trial
    values: dict[str, Any]
    changed: list[str] = field(default_factory=list)
    explained: dict[str, Counterpart] = field(default_factory=dict)
    settled: int = 0
    complete: bool = False

    @property
    def first(self) -> tuple[str, Counterpart]:
        return next(iter(self.explained.items()))

    def beats(self, other: "Outcome | None") -> bool:
        if not self.explained or (self.trial.omits and not self.settled):
            return False
        if other is None:
            return True
        ours, theirs = ((each.complete, each.settled, len(each.explained)) for each in (self, other))
        return ours > theirs or (ours == theirs and self.first[1].error < other.first[1].error / 2)


class Lab:
    """Trials may change the tensors in `scope`, and aim at the other side's `targets`.

    `fitting` lets them fit numbers to the targets. `borders` are the last tensors that agree, where that matters.
    `nearest` is the trial that came closest to a target without reaching it.
    """

    def __init__(
        self, pairing: Pairing, scope: set[str], targets: Sequence[str], mirrored: bool = False, fitting: bool = True
    ) -> None:
        self.pairing, self.scope, self.mirrored, self.fitting = pairing, scope, mirrored, fitting
        self.borders: list[str] = []
        self.nearest: Outcome | None = None
        self._gap = _NEAR
        self._assumed: Mapping[str, Any] = {}
        self.ours, self.theirs, self.wiring = pairing.source, pairing.port, pairing.source.wiring
        self.targets = targets
        self.catalogue = Catalogue(self.theirs, [x for x in targets if telling(self.theirs, x, pairing.tolerance)])
        self._depths = self.wiring.depths(scope)
        self._runs = self._elements = 0

    def value(self, name: str) -> Any:
        """With no mistake made. Within the scope it is our own, even where the other side's agrees with it."""
        if name in self._assumed:
            return self._assumed[name]
        return self.pairing.replayed(name) if name in self.scope else self.pairing.given(name)

    def assume(self, outcome: Outcome) -> None:
        """From now on, trials start from what this one computed."""
        self._assumed, self._runs, self._elements = outcome.values, 0, 0

    def redo(self, step: Step, inputs: Mapping[int, Any] | None = None, op: str = "", **attrs: Any) -> dict[str, Any]:
        """A step's results with other inputs, by position, or attributes; None removes one. Empty if it cannot run."""
        arrays = [(inputs or {}).get(at, self.value(name)) for at, name in enumerate(step.inputs)]
        kept = {name: value for name, value in {**step.attrs, **attrs}.items() if value is not None}
        return self._run(replace(step, op=op or step.op, attrs=kept), arrays)

    def setting(
        self, kind: str, values: Mapping[str, Any], subject: str, ours: Any, theirs: Any, how: str = ""
    ) -> Trial:
        """A trial in which `subject` is `theirs` instead of `ours`. `how` says more about the fix."""
        source, port = (f"{x:.4g}" if isinstance(x, float) else x for x in self.source_first(ours, theirs))
        finding = f"{subject} is {port} in the port and {source} in the source"
        return Trial(kind, values, finding, f"change {subject} to {source}{how and f' ({how})'}")

    def source_first(self, ours: Any, theirs: Any) -> tuple[Any, Any]:
        return (theirs, ours) if self.mirrored else (ours, theirs)

    def scalar(self, name: str) -> float | None:
        """The value of a constant that is one real number."""
        if (
            not name
            or name in self.wiring.varying
            or (name in self.wiring.stored and self.wiring.stored[name].size != 1)
        ):
            return None
        array = self.value(name)
        return float(array.flat[0]) if np.size(array) == 1 and is_float(array.dtype) else None

    @cached_property
    def their_numbers(self) -> list[float]:
        """The real constants and settings near the other side's first unexplained tensors."""
        wiring, numbers = self.theirs.wiring, []
        for step in wiring.in_order(wiring.ancestors(self.targets[:1], lambda name: True) | set(self.targets[:30])):
            for each in (step, *wiring.fixed_steps(step)):
                numbers += [value for value in each.attrs.values() if isinstance(value, float)]
                stored = (wiring.stored[name] for name in each.inputs if name in wiring.stored)
                numbers += [float(w.numpy().flat[0]) for w in stored if w.size == 1 and is_float(w.dtype)]
        return list(dict.fromkeys(float(f"{number:.7g}") for number in numbers))

    def best(self, groups: Iterable[Iterable[Trial]], patience: int, budget: float = math.inf) -> Outcome | None:
        """The trial that explains the most. It stops after the first group that leaves no doubt.

        `budget` is how many elements may be computed.
        """
        winner = None
        for trials in groups:
            for trial in _until_refused(trials):
                if self._runs > _MOST_RUNS or self._elements > budget:
                    return winner
                if trial.values and (outcome := self.outcome(trial, patience)).beats(None):
                    outcome.complete = self.fitting and self._reproduces(trial)
                    winner = outcome if outcome.beats(winner) else winner
            if winner and self._is_final(winner):
                break
        return winner

    def _is_final(self, outcome: Outcome) -> bool:
        """Between parallel branches, the wrong exchange explains as many tensors as the right one, but no output."""
        kind, ends = outcome.trial.kind, not outcome.explained.keys().isdisjoint(self.wiring.outputs)
        ample = kind == "kernel-transposed" or (kind != "swapped-weights" and len(outcome.explained) > 2)
        return (ends or outcome.complete or ample) and outcome.first[1].error <= _EXACT * self.pairing.tolerance

    def _reproduces(self, trial: Trial) -> bool:
        """Whether a trial, followed to the end, gives the other side's outputs."""
        outcome = self.outcome(trial, len(self.wiring.steps), enough=math.inf)
        untouched = self.pairing.pairs.keys() - outcome.values.keys()
        return all(name in outcome.explained or name in untouched for name in self.wiring.outputs)

    def outcome(self, trial: Trial, patience: int, enough: float = _ENOUGH) -> Outcome:
        """Follow a trial until `patience` weighty steps have explained nothing."""
        wiring, outcome = self.wiring, Outcome(trial, dict(trial.values))
        values, fresh, limit = outcome.values, trial.values, None
        seen = {wiring.maker[name] for name in values if name in wiring.maker}
        waiting: list[int] = []
        while len(outcome.explained) < enough:
            for name, array in fresh.items():
                if name in self.scope and (self._explains(outcome, name, array) or limit is None):
                    limit = self._depths[name] + patience
                for user in wiring.users(name):
                    if user not in seen and (
                        user.output not in wiring.varying or self.scope.intersection(user.outputs)
                    ):
                        seen.add(user)
                        heapq.heappush(waiting, wiring.place[user])
            if not waiting:
                break
            step, fresh = wiring.steps[heapq.heappop(waiting)], {}
            if limit is None or self._depths.get(step.output, 0) <= limit:
                fresh = self._run(step, (values[x] if x in values else self.value(x) for x in step.inputs))
                values |= fresh
        return outcome

    def _explains(self, outcome: Outcome, name: str, array: Any) -> bool:
        outcome.changed.append(name)
        if self.fitting and not outcome.explained and name in self.pairing.pairs and name in self.wiring.outputs:
            return False  # it agrees as it is
        seeking = self.fitting and not outcome.explained and not self._assumed
        found = self._find(name, array, max(self.pairing.tolerance, self._gap * seeking))
        if found is None:
            return False
        if found.error > self.pairing.tolerance:
            if not outcome.trial.omits and self.error_before(name, found) > _GAIN * found.error:
                self.nearest, self._gap = outcome, found.error / 2
            return False
        root = self.theirs.wiring.root
        if name not in self.wiring.outputs and any(
            root(x.name) == root(found.name) for x in outcome.explained.values()
        ):
            return True
        if not outcome.explained and self.error_before(name, found) <= _GAIN * found.error:
            return False
        outcome.explained[name] = found
        outcome.settled += self.theirs.wiring.next_affine(found.name) is None
        return True

    def _find(self, name: str, array: Any, within: float) -> Counterpart | None:
        if not isinstance(array, np.ndarray) or not array.size:
            return None
        if name in self.wiring.outputs:
            found = self.pairing.find_output(name, array, within)
            if found and (found.name in self.targets or not self.theirs.partial) and np.isfinite(array).any():
                return found
            return None
        if not is_float(array.dtype) or not self.catalogue.of_size(array.size):
            return None
        moving = self.theirs.wiring.op
        return self.catalogue.find(self.ours.sketch_as(name, array), within, lambda x: moving(x) in MOVING)

    def error_before(self, name: str, found: Counterpart) -> float:
        """With no mistake made. Infinite if the shapes or the NaNs differ."""
        ours: Array = self.pairing.replayed(name)
        theirs = self.theirs.sketch(found.name)
        if ours.shape != found.arrangement.shape or theirs.nans != np.isnan(ours).sum():
            return math.inf
        return measures.Sketch(ours).error(found.arrangement(theirs.clean))

    def _run(self, step: Step, inputs: Iterable[Any]) -> dict[str, Any]:
        try:
            results = self.ours.run(step, inputs)
        except RegraftError:  # the mistake gives shapes that do not fit
            return {}
        self._runs += 1
        self._elements += sum(x.size for x in results.values() if isinstance(x, np.ndarray))
        return results


def _until_refused(trials: Iterable[Trial]) -> Iterator[Trial]:
    """A step whose inputs cannot be worked out offers no trials."""
    try:
        yield from trials
    except RegraftError:
        return
