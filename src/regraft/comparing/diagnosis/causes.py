"""Choose where to experiment, and with which mistakes."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.comparing.diagnosis import faults
from regraft.comparing.diagnosis.budget import Budget
from regraft.comparing.diagnosis.experiments import Lab, Trial
from regraft.comparing.diagnosis.proof import Fresh, Proof, Search
from regraft.comparing.diagnosis.trial_results import TrialResult, follow
from regraft.comparing.pairing import selections
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import MOVING, WEIGHTY, Step
from regraft.runtime.tracing.trace import Values

_NEAR, _FAR = 1, 3  # weighty steps between the last agreement and the mistake
_MOST_STEPS = 150
_FADED = 3  # times the rounding, above which an error may be what is left of a large one
_LEAST_VALUES = 16  # the rounding of fewer could be reproduced by chance
# What each search may spend, in runs of one side. A port without a graph gets more, as it gives no clues.
_NEAR_RUNS, _MIRRORED_RUNS, _FAR_RUNS, _BLIND_RUNS = 1.2, 0.5, 0.3, 8


@dataclass(frozen=True)
class Diagnosis:
    """A proven mistake that reproduces the port. It first shows in the tensors `source` and `port`.

    compared       the source's tensor that holds the same layer's result as `port`.
    before, after  the error there without the mistake, and with it on `fresh` inputs, if there were any.
    explained      the source's tensors that then agree. Every path from the mistake to the outputs passes one.
    port_start     if the mistake was undone in the port, its first tensor that this changed.
    """

    trial: Trial
    source: str
    port: str
    compared: str
    before: float
    after: float
    fresh: bool
    explained: Mapping[str, Counterpart]
    _lab: Lab
    port_start: str = ""

    @functools.cached_property
    def complete(self) -> bool:
        """Whether the mistake reproduces the port's outputs too, so that it is the only one. It costs a run."""
        lab = self._lab
        result = follow(lab, self.trial, len(lab.graph.steps), enough=math.inf)
        untouched = lab.pairing.pairs.keys() - result.values.keys()
        return lab.fitting and all(name in result.explained or name in untouched for name in lab.graph.outputs)


def diagnose(pairing: TensorPairing, reach: int, fresh: Fresh, at: str | None) -> Diagnosis | None:
    """The cause of the fault `at` a tensor of the source, or else of any that comes next after the anchors.

    `reach` is how many weighty steps may lie between a mistake and the first port tensor that can show it.
    """
    if pairing.port.evaluate is None:
        found = _search(pairing, fresh, at, _NEAR, _BLIND_RUNS)
        return found or _search(pairing, fresh, at, max(_FAR, reach), _BLIND_RUNS)
    mirror = functools.cache(pairing.mirrored)

    def in_source() -> Diagnosis | None:
        return _search(pairing, fresh, at, _NEAR, _NEAR_RUNS)

    def in_port() -> Diagnosis | None:
        found = _search(mirror(), fresh, None, _NEAR, _MIRRORED_RUNS, mirrored=True)
        elsewhere = found and at and pairing.source.graph.ancestors(found.explained).isdisjoint(_around(pairing, at))
        return None if elsewhere else found

    port_skips = any(selections.skipped_steps(pairing.port)) and mirror().unskipped
    first, second = (in_port, in_source) if port_skips else (in_source, in_port)
    return first() or second() or _search(pairing, fresh, at, max(_FAR, reach), _FAR_RUNS)


def subtle(pairing: TensorPairing, fresh: Fresh, after: str | None) -> Diagnosis | None:
    """Look into each pair, `after` a tensor, that is further apart than rounding allows. Only a proven cause counts."""
    graph, again = pairing.source.graph, _again(pairing, fresh)
    budget = Budget(pairing.source, _NEAR_RUNS)
    names = list(graph.varying)
    names = names[names.index(after) + 1 :] if after else names
    for name in (name for name in names if name in pairing.pairs and _stands_out(pairing, name)):
        scope, pair = pairing.stretch([name]), pairing.pairs[name]
        lab = Lab(pairing, scope, [pair.name], budget, fitting=False)
        depth, error = lab.depths[name], lab.error_before(name, pair)
        excess = error / (_rounding(pairing, name) * math.sqrt(max(1, depth)))
        if not 1 < excess < math.inf or pairing.find(name, pairing.replayed(name), min(error / 3, pairing.tolerance)):
            continue  # it is rounding, or the true counterpart is a neighbour with almost the same values
        may_have_faded = depth > 1 and excess > _FADED
        if may_have_faded and (found := _faded(lab, name, again)):
            return found
        mistakes = faults.IN_STEP if may_have_faded else faults.SUBTLE
        proof = Search(lab, again, depth).best(_groups(lab, graph.in_order(scope), mistakes))
        if proof and graph.root(name) in map(graph.root, proof.result.explained):  # and not a half-way result
            earliest = _earliest(proof, name, again, depth)
            if sum(pairing.source.values[each].size for each in {name, *earliest.result.explained}) >= _LEAST_VALUES:
                return _diagnosis(earliest, proof.result.changed)
    return None


def _faded(lab: Lab, name: str, again: Callable[[], TensorPairing | None]) -> Diagnosis | None:
    """A large error that has faded to within the tolerance by the tensor `name`, which rounding may then blur.

    A correct port may differ half-way and make up for it later. So the mistake must also bring `name` closer.
    """
    pair, wider = lab.pairing.pairs[name], _widened(lab, name)
    if proof := Search(wider, again, _NEAR).best(_groups(wider, lab.graph.in_order(lab.scope), faults.IN_STEP)):
        reached = follow(wider, proof.result.trial, lab.depths[name], enough=math.inf).values.get(name)
        enough = sum(lab.ours.values[each].size for each in proof.result.explained) >= _LEAST_VALUES
        if enough and reached is not None and 2 * lab.error(reached, pair) < lab.error_before(name, pair):
            return _diagnosis(proof, proof.result.changed)
    return None


def _earliest(proof: Proof, name: str, again: Callable[[], TensorPairing | None], depth: int) -> Proof:
    """The same trial, at the first of the port's tensors that shows it."""
    wider = _widened(proof.result.lab, name)
    result = follow(wider, proof.result.trial, depth)
    return (result.explained and Search(wider, again, depth).prove(result)) or proof


def _widened(lab: Lab, name: str) -> Lab:
    """A lab that aims at the counterpart of `name`, and at the unpaired tensors of the port that lead to it."""
    port, target = lab.theirs, lab.pairing.pairs[name].name
    taken = {each.name for each in lab.pairing.pairs.values()} - {target}
    between = port.graph.ancestors([target], taken.__contains__) if port.evaluate else port.values.keys() - taken
    return Lab(lab.pairing, lab.scope, [each for each in port.floats if each in between], lab.budget, fitting=False)


def _stands_out(pairing: TensorPairing, name: str) -> bool:
    error, graph = pairing.pairs[name].error, pairing.source.graph
    if error <= _rounding(pairing, name) or name not in graph.maker or not pairing.anchored(name):
        return False
    if pairing.port.graph.next_affine(pairing.pairs[name].name):
        return False
    inherited = pairing.inherited_error(name)
    return error > 2 * inherited or error > 10 * _rounding(pairing, name) or name in pairing.restarted


def _rounding(pairing: TensorPairing, name: str) -> float:
    """What one layer's own rounding commonly stays below."""
    return pairing.outputs.precision(name, pairing.pairs[name].name).jitter / 4


def _again(pairing: TensorPairing, fresh: Fresh, mirrored: bool = False) -> Callable[[], TensorPairing | None]:
    @functools.cache
    def again() -> TensorPairing | None:
        traces = fresh()
        return pairing.on(*traces[:: -1 if mirrored else 1]) if traces else None

    return again


def _around(pairing: TensorPairing, at: str) -> set[str]:
    """The tensors between the anchors and `at`, and those that are computed from them."""
    return pairing.source.graph.descendants(pairing.stretch([at]))


def _search(
    pairing: TensorPairing, fresh: Fresh, at: str | None, depth: int, runs: float, mirrored: bool = False
) -> Diagnosis | None:
    graph, lost = pairing.source.graph, pairing.lost()
    lab = Lab(pairing, pairing.stretch(lost), _targets(pairing), Budget(pairing.source, runs), mirrored)
    around = _around(pairing, at) if at else set(lost)
    near = [name for name, deep in graph.depths(lost).items() if deep <= depth and name in around]
    steps = [*graph.in_order(near), *graph.in_order(pairing.stretch(near) - set(near))][:_MOST_STEPS]
    lab.borders = _borders(pairing, steps, near)

    again = _again(pairing, fresh, mirrored)
    search = Search(lab, again, depth)
    proof, changed = search.best(_all_groups(lab, steps, costly=depth == _NEAR or not lab.theirs.evaluate)), []
    if proof is None and (first := search.nearest):
        later, changed = [step for step in steps if step.output in first.values], first.changed
        lab.budget = Budget(pairing.source, runs / 4)
        groups = _groups(lab.assuming(first.values), later, faults.IN_STEP)
        proof = Search(lab, again, depth).best(_after(first, trials) for trials in groups)
    if proof is None:
        return None
    changed = [*changed, *proof.result.changed]
    return _diagnosis(proof, list(filter(set(lost).__contains__, changed)) or changed)


def _targets(pairing: TensorPairing) -> list[str]:
    """The port's tensors that need a cause. One that is paired needs none, even if it vouches for nothing."""
    root = pairing.port.graph.root
    taken = {root(pair.name) for pair in pairing.pairs.values()}
    targets = [name for name in pairing.unexplained() if root(name) not in taken]
    return [pairing.unskipped, *targets] if pairing.unskipped else targets


def _borders(pairing: TensorPairing, steps: Sequence[Step], near: Sequence[str]) -> list[str]:
    """The real tensors that these steps read and that agree, and the outputs that are `near`."""
    graph, floats = pairing.source.graph, set(pairing.source.floats)
    read = dict.fromkeys(parent for step in steps for parent in graph.parents(step.output))
    agreeing = [name for name in read if name in pairing.pairs or name in graph.inputs]
    return [name for name in (*agreeing, *(name for name in graph.outputs if name in near)) if name in floats]


def _all_groups(lab: Lab, steps: Sequence[Step], costly: bool) -> Iterator[Iterable[Trial]]:
    """The likeliest first. Where two mistakes give the same values, the earlier one is named."""
    raw = [] if lab.mirrored else [name for name in lab.borders if _is_raw(lab, name)]
    yield from (fault(lab, name) for name in raw for fault in faults.TO_INPUT)
    yield from (fault(lab, steps) for fault in faults.IN_BLOCK)
    yield from _groups(lab, steps, faults.IN_STEP)
    yield from (fault(lab, steps) for fault in faults.AFTER_STEPS)
    yield from (fault(lab, name) for name in lab.borders for fault in faults.TO_TENSOR)
    yield from _groups(lab, steps if costly else (), faults.COSTLY)


def _groups(lab: Lab, steps: Sequence[Step], mistakes: Sequence[faults.InStep]) -> Iterator[Iterable[Trial]]:
    for step in steps:
        try:
            tensors = [lab.value(name) for name in (step.output, *lab.graph.parents(step.output))]
        except RegraftError:  # it cannot run alone, or not on the shapes that an earlier fault left
            continue
        if all(np.size(tensor) for tensor in tensors):  # a detector that finds nothing leaves them empty
            yield from (mistake(lab, step) for mistake in mistakes)


def _after(first: TrialResult, trials: Iterable[Trial]) -> Iterator[Trial]:
    """Two mistakes that a folded layer shows only together."""

    def both(second: Trial, lab: Lab) -> Values:
        made = first.trial.make(lab)
        values = first.values if lab.pairing is first.lab.pairing else first.repeated(lab)
        return made | second.make(lab.assuming(values))

    for second in trials:
        finding, fix = f"{first.trial.finding}; besides, {second.finding}", f"{first.trial.fix}; then {second.fix}"
        yield Trial(first.trial.kind, functools.partial(both, second), finding, fix, second.omits)


def _is_raw(lab: Lab, name: str) -> bool:
    """An input, perhaps already scaled or transposed, that no weights have touched."""
    return not any(lab.graph.op(each) in WEIGHTY | {"Gather"} for each in lab.graph.ancestors([name]))


def _diagnosis(proof: Proof, wrong: Sequence[str]) -> Diagnosis:
    """Masks, and steps that only move values, are not layers, unless padding is the fault."""
    lab, trial, explained = proof.result.lab, proof.result.trial, proof.result.explained
    passive = MOVING if trial.kind == "padding" else MOVING | {"Pad"}
    wrong = [name for name in wrong if lab.ours.values[name].dtype != bool]
    computed = [name for name in explained if name in lab.graph.maker] or list(explained)
    first, compared = (
        next((name for name in names if lab.graph.op(name) not in passive), names[0])
        for names in (wrong or computed, computed)
    )
    if lab.graph.op(first) == "Mul" and lab.graph.maker.get(compared) in lab.graph.chain(lab.graph.maker[first]):
        first = compared  # a normalisation that is spelt out goes by its result
    found = explained[compared]
    figures = lab.error_before(compared, found), proof.error, proof.fresh
    if lab.mirrored:
        seen_from_source = {
            pair.name: Counterpart(name, pair.arrangement.undone(lab.theirs.values[pair.name].shape), pair.error)
            for name, pair in explained.items()
        }
        start = compared if trial.kind == "masking" else first  # packing is a part of the recurrent layer
        return Diagnosis(trial, found.name, compared, found.name, *figures, seen_from_source, lab, start)
    return Diagnosis(trial, first, found.name, compared, *figures, explained, lab)
