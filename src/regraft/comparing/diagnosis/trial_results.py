"""Follow a trial through the steps after it, and look each result up among the other side's unexplained tensors."""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial, Values
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import MOVING, WEIGHTY, Step, StepGraph

GAIN = 5  # a trial must cut the error by this much
_ENOUGH = 5  # tensors explained


@dataclass
class TrialResult:
    """What came of a trial.

    changed    the tensors in the lab's scope that it changed, in order.
    starts     the first varying tensors that it changed.
    explained  maps our tensors to those of the other side that it reproduces.
    miss       the least error by which it failed to reproduce one, if that is far less than without the trial.
    """

    lab: Lab
    trial: Trial
    values: Values = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    starts: set[str] = field(default_factory=set)
    explained: dict[str, Counterpart] = field(default_factory=dict)
    miss: float = math.inf

    @property
    def error(self) -> float:
        return next(iter(self.explained.values())).error

    @property
    def ends(self) -> bool:
        return not self.explained.keys().isdisjoint(self.lab.graph.outputs)

    @property
    def joined(self) -> bool:
        """Whether an explained tensor comes after every place of the mistake, as where two branches meet."""
        return self.starts <= self._before(next(reversed(self.explained)))

    @property
    def closed(self) -> bool:
        """Whether each path from the mistake to the outputs passes through an explained tensor.

        If one does not, the mistake would spoil something that agrees, or that nobody has looked at.
        """
        lab, graph = self.lab, self.lab.graph
        shown = self._before(*self.explained)
        if self.trial.until and self.trial.until not in shown:
            return False
        waiting, seen = list(self.starts & shown), set()
        while waiting:
            name = waiting.pop()
            readers = [step for step in graph.readers(name) if not lab.useful.isdisjoint(step.outputs)]
            if name in seen or (name in self.explained and (name in lab.scope or len(readers) <= 1)):
                continue
            if name in graph.outputs or any(step.output not in self.values for step in readers):
                return False
            seen.add(name)
            waiting += (result for step in readers for result in step.outputs if result)
        return bool(self.explained)

    @property
    def settled(self) -> int:
        """How many explained tensors are no half-way result of the other side, which a later step might correct."""
        ours, theirs = self.lab.graph, self.lab.theirs.graph

        def is_settled(name: str, other: str) -> bool:
            weighted = any(ours.op(each) in WEIGHTY for each in self._before(name))
            return name in ours.outputs or theirs.feeds_weights(other) or (weighted and not theirs.next_affine(other))

        return sum(is_settled(name, found.name) for name, found in self.explained.items())

    def repeated(self, lab: Lab) -> Values:
        """The same trial and the same steps after it, in another lab."""
        values = self.trial.make(lab)
        for step in lab.graph.in_order(self.values.keys() - values.keys()):
            values |= lab.run(step, (values[name] if name in values else lab.value(name) for name in step.inputs))
        return values

    def _before(self, *names: str) -> set[str]:
        return self.lab.graph.ancestors(names, lambda name: name not in self.values)


def follow(lab: Lab, trial: Trial, patience: int, enough: float = _ENOUGH, near: float = 0) -> TrialResult:
    """Go on until `enough` tensors are explained, or `patience` weighty steps have explained nothing.

    An error up to `near` is noted as a miss.
    """
    result, graph = TrialResult(lab, trial), lab.graph
    try:
        results = trial.make(lab)
    except RegraftError:
        return result
    lab.budget.spend(sum(map(np.size, results.values())))
    results = dict(sorted(results.items(), key=lambda item: _place(graph, item[0])))
    seen = {graph.maker[name] for name in results if name in graph.maker}
    waiting: list[int] = []
    limit = None
    while True:
        result.values |= results
        found = _note(result, results, near)
        depth = max((lab.depths[name] for name in results if name in lab.scope), default=None)
        if found or (limit is None and depth is not None):
            limit = max(depth or 0, patience) if lab.theirs.evaluate and not found else (depth or 0) + patience
        for user in (user for name in results for user in graph.users(name)):
            if user not in seen and (user.output not in graph.varying or not lab.scope.isdisjoint(user.outputs)):
                seen.add(user)
                heapq.heappush(waiting, graph.place[user])
        done = found and len(result.explained) >= enough and result.joined and result.closed
        if not waiting or (done and not _awaits_weights(result, waiting)):
            return result
        step = graph.steps[heapq.heappop(waiting)]
        results = _run(result, step) if limit is None or lab.depths.get(step.output, 0) <= limit else {}


def _place(graph: StepGraph, name: str) -> int:
    return graph.place[graph.maker[name]] if name in graph.maker else -1


def _awaits_weights(result: TrialResult, waiting: list[int]) -> bool:
    """Whether the mistake has a second place that is still to come."""
    graph = result.lab.graph
    inputs = (name for place in waiting for name in graph.steps[place].inputs)
    return any(name in result.values and name not in graph.varying for name in inputs)


def _run(result: TrialResult, step: Step) -> Values:
    lab, values = result.lab, result.values
    if not lab.budget.holds(values.values()):
        return {}
    try:
        return lab.run(step, (values[name] if name in values else lab.value(name) for name in step.inputs))
    except RegraftError:  # the mistake gives shapes that do not fit
        return {}


def _note(result: TrialResult, results: Values, near: float) -> bool:
    """Returns whether one of the results is a tensor of the other side."""
    lab, found = result.lab, False
    for name in filter(lab.graph.varying.__contains__, results):
        if result.values.keys().isdisjoint(lab.graph.parents(name)):
            result.starts.add(name)
        if name in lab.scope:
            result.changed.append(name)
        if name in lab.scope or name in lab.borders:
            found |= _explains(result, name, near)
    return found


def _explains(result: TrialResult, name: str, near: float) -> bool:
    lab, first = result.lab, not result.explained
    is_output, tolerance = name in lab.graph.outputs, lab.pairing.tolerance
    if lab.fitting and first and is_output and name in lab.pairing.pairs:
        return False  # it agrees as it is
    found = _find(lab, name, result.values[name], max(tolerance, near * first))
    if found is None or (first and name in lab.graph.maker and lab.error_before(name, found) <= GAIN * found.error):
        return False
    if found.error > tolerance:
        result.miss = min(result.miss, found.error)
        return False
    root = lab.theirs.graph.root
    if is_output or all(root(earlier.name) != root(found.name) for earlier in result.explained.values()):
        result.explained[name] = found
    return True


def _find(lab: Lab, name: str, array: Any, within: float) -> Counterpart | None:
    if not isinstance(array, np.ndarray) or not array.size:
        return None
    if name in lab.graph.outputs:
        found = lab.pairing.find_output(name, array, within)
        wanted = found and (found.name in lab.targets or not lab.theirs.partial) and np.isfinite(array).any()
        return found if wanted else None
    if not is_float(array.dtype) or not lab.index.of_size(array.size):
        return None
    sketch = lab.ours.sketch_as(name, array)
    found = lab.index.find(sketch, within, lambda other: lab.theirs.graph.op(other) in MOVING)
    is_mask = found and array.size > 2 and np.isin(sketch.clean, sketch.summary[:2]).all()
    return None if is_mask and not sketch.nans else found
