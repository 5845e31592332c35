"""Follow a trial through the steps after it, and look each result up among the other side's unexplained tensors."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import MOVING, WEIGHTY, Step, StepQueue
from regraft.runtime.tracing.trace import Values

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
            waiting += (each for step in readers for each in step.outputs if each)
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
            values |= lab.rerun(step, values)
        return values

    def _before(self, *names: str) -> set[str]:
        return self.lab.graph.ancestors_in(self.values, *names)


def follow(lab: Lab, trial: Trial, patience: int, enough: float = _ENOUGH, near: float = 0) -> TrialResult:
    """Go on until `enough` tensors are explained, or `patience` weighty steps have explained nothing.

    An error up to `near` is noted as a miss.
    """
    result, graph = TrialResult(lab, trial), lab.graph
    try:
        tensors = trial.make(lab)
    except RegraftError:
        return result
    lab.budget.spend(sum(map(np.size, tensors.values())))
    tensors = {name: tensors[name] for name in sorted(tensors, key=graph.position)}
    waiting, limit = StepQueue(graph, done=graph.in_order(tensors)), None
    while True:
        result.values |= tensors
        found = _note(result, tensors, near)
        depth = max((lab.depths[name] for name in tensors if name in lab.scope), default=None)
        if found or (limit is None and depth is not None):
            limit = max(depth or 0, patience) if lab.theirs.evaluate and not found else (depth or 0) + patience
        waiting.extend(_users_in_scope(lab, tensors))
        if not waiting or (found and _is_finished(result, waiting, enough)):
            return result
        step = waiting.pop()
        tensors = _run(result, step) if limit is None or lab.depths.get(step.output, 0) <= limit else {}


def _users_in_scope(lab: Lab, names: Iterable[str]) -> list[Step]:
    """Steps that prepare weights belong to every scope."""
    users = (user for name in names for user in lab.graph.users(name))
    return [user for user in users if user.output not in lab.graph.varying or not lab.scope.isdisjoint(user.outputs)]


def _is_finished(result: TrialResult, waiting: StepQueue, enough: float) -> bool:
    """A changed weight that a waiting step reads is a second place of the mistake, which is still to come."""
    if len(result.explained) < enough or not result.joined or not result.closed:
        return False
    varying = result.lab.graph.varying
    return not any(name in result.values and name not in varying for step in waiting for name in step.inputs)


def _run(result: TrialResult, step: Step) -> Values:
    lab, values = result.lab, result.values
    if not lab.budget.holds(values.values()):
        return {}
    try:
        return lab.rerun(step, values)
    except RegraftError:  # the mistake gives shapes that do not fit
        return {}


def _note(result: TrialResult, tensors: Values, near: float) -> bool:
    """Returns whether one of the results is a tensor of the other side."""
    lab, found = result.lab, False
    for name in filter(lab.graph.varying.__contains__, tensors):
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
    if _is_twisted(lab, found):
        return False  # the arrangement undoes a part of the mistake, so the port has made another
    if found.error > tolerance:
        result.miss = min(result.miss, found.error)
        return False
    root = lab.theirs.graph.root
    if is_output or all(root(earlier.name) != root(found.name) for earlier in result.explained.values()):
        result.explained[name] = found
    return True


def _is_twisted(lab: Lab, found: Counterpart) -> bool:
    return found.arrangement.is_twisted and found.arrangement not in lab.pairing.arrangements().values()


def _find(lab: Lab, name: str, array: Array, within: float) -> Counterpart | None:
    if not isinstance(array, np.ndarray) or not array.size:
        return None
    if name in lab.graph.outputs:
        found = lab.pairing.find_output(name, array, within)
        wanted = found and (found.name in lab.targets or not lab.theirs.partial) and np.isfinite(array).any()
        return found if wanted else None
    if not is_float(array.dtype) or not lab.index.of_size(array.size):
        return None
    sketch = lab.ours.sketch_as(name, array)
    found = lab.index.find(sketch, within, lambda other: (lab.theirs.graph.op(other) in MOVING,))
    is_mask = found and array.size > 2 and np.isin(sketch.clean, sketch.summary[:2]).all()
    return None if is_mask and not sketch.nans else found
