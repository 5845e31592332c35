"""Walk the target in the order in which it runs, and give each layer the weights of its counterpart in the source.

Layers that read the same tensor, such as queries and keys, cannot be told apart where they stand. The likeliest option
is taken, and the choice stays open. If a later layer then reads values that no layer of the source reads, the open
choices before it are tried in other ways. If none is clearly better, the target has a mistake there, and the walk
goes on from the source's values.
"""

import functools
import heapq
import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from regraft.core import progress
from regraft.porting.candidates import Candidates, Layers, Tier
from regraft.porting.layers import Layer
from regraft.porting.matches import Match
from regraft.porting.options import habit_of, options
from regraft.porting.target_run import TargetRun
from regraft.runtime.tracing.step_graph import Step

_MOST_REPLAYS = 64  # for one layer that does not agree
_MOST_BLAMED = 8
_MOST_RETRIES = 3  # of a choice whose branches have not joined yet
_LINGERING = 8  # layers, for which the order of a layer's branches stays open after the first has read one of them
_CLEARLY_BETTER = 0.7


@dataclass(frozen=True)
class Decision:
    """`error` is that of the layer's input, or of its output if that is less, and 0 within the tolerance.

    The match has the place `rank` among `count` options, which take from the source's layers `rivals`. `before` are
    the source's layers that those before this one stand for. The last decision is on the outputs, and has no layer.
    """

    place: int
    layer: Layer | None
    match: Match | None
    error: float
    before: int
    rank: int = 0
    count: int = 1
    rivals: int = 0

    @property
    def is_sound(self) -> bool:
        return not self.error and not (self.match and self.match.reordered)

    @property
    def is_evidence(self) -> bool:
        """Whether it has compared any values."""
        return self.match is None or all(layer.input for layer in (self.match.target, *self.match.sources))


class _Cost(NamedTuple):
    error: float
    reorderings: int

    def beats(self, other: "_Cost") -> bool:
        fewer = self.error <= other.error * 1.01 and self.reorderings < other.reorderings
        return self.error < other.error * _CLEARLY_BETTER or fewer


@dataclass
class _Choice:
    """`since` counts the layers after the join, once that is reached."""

    at: int
    retries: int = 0
    since: int | None = None


class Search:
    """`habits` are those of the choices that running has confirmed. An earlier search may have found some."""

    def __init__(self, source: Candidates, target: Layers, tolerance: float, habits: set[Hashable]) -> None:
        self._source, self._target, self._tolerance, self._habits = source, target, tolerance, habits
        self._run = TargetRun(target.side, source, tolerance)
        self._agenda = list(_agenda(target))
        self._decisions: list[Decision] = []
        self._open: list[_Choice] = []
        self._behind: dict[str, int] = {}
        self._operands: dict[Step, int] = {}
        self._paddings: dict[int, int] = {}
        self._surplus = _sizes(target.all) - _sizes(source.all)
        self._spare = _sizes(source.all) - _sizes(layer for layer in target.all if not layer.is_optional)

    def decisions(self) -> list[Decision]:
        with progress.task("matching layers", len(self._target.all) + 1) as advance:
            for place, item in enumerate(self._agenda):
                self._visit(place, 0)
                if not isinstance(item, Step):
                    self._review()
                    advance(1)
        return self._decisions

    def _visit(self, place: int, rank: int) -> None:
        item = self._agenda[place]
        if isinstance(item, Step):
            self._run.step(item)
            self._mark([item], self._before(item.inputs) | self._operands.get(item, 0))
        elif item is None:
            error = self._run.output_error()
            before = self._before(self._target.side.graph.outputs)
            self._decisions.append(Decision(place, None, None, error * (error > self._tolerance), before))
        else:
            decision = self._decided(place, item, rank)
            self._decisions.append(decision)
            behind = decision.before | self._source.lineage(decision.match.sources if decision.match else ())
            self._mark(list(item.steps), behind)
            if not item.steps:
                self._operands[item.reader] = self._operands.get(item.reader, 0) | behind

    def _before(self, names: tuple[str, ...]) -> int:
        return functools.reduce(operator.or_, (self._behind.get(name, 0) for name in names), 0)

    def _mark(self, steps: list[Step], bits: int) -> None:
        self._behind.update({name: bits for step in steps for name in step.outputs if name})

    def _decided(self, place: int, layer: Layer, rank: int) -> Decision:
        before, optional = self._before(layer.reader.inputs), layer.is_optional
        signature = self._target.signature(layer, self._run.values.get(layer.input))
        for tier in self._source.tiers(layer, signature, before):
            paddings = self._paddings if layer.kind == "product" else {}
            branches = self._target.branches_against(layer, tier.offers)
            found = options(layer, branches, tier.offers, self._habits, paddings)
            if found and self._is_credible(layer, tier, optional):
                rank = rank if rank < len(found) else 0
                match, error = self._run.matched(found[rank])
                self._source.use(match, 1)
                if layer.kind == "table":
                    self._paddings[layer.terms["kernel"].form[1]] = match.sources[0].terms["kernel"].form[1]
                error = min(error, max(tier.errors[source] for source in match.sources))
                rivals = self._source.bits([source for each in found for source in each.sources])
                return Decision(
                    place, layer, match, error * (error > self._tolerance), before, rank, len(found), rivals
                )
        self._run.unmatched(layer)
        return Decision(place, layer, None, 0 if optional or self._run.has_values(layer) else 1, before)

    def _is_credible(self, layer: Layer, tier: Tier, optional: bool) -> bool:
        """A layer that the source may not have must not take the weights of a later one."""
        if optional and layer.key not in self._spare and not any(other.is_optional for other in tier.errors):
            return False
        same_input = any(
            layer.input and other.input and error <= self._tolerance for other, error in tier.errors.items()
        )
        return same_input or tier.strangers <= (not optional) or not (optional or layer.key in self._surplus)

    def _review(self) -> None:
        """After each layer: go back if it does not agree, and close the choices that it has judged."""
        last = self._decisions[-1]
        blamed = [choice for choice in self._open if self._is_blamed(choice, last)][-_MOST_BLAMED:]
        if not last.is_sound and blamed:
            self._retry([choice.at for choice in blamed])
            for choice in blamed:
                choice.retries += 1
        last = self._decisions[-1]
        for choice in self._open:
            match = self._decisions[choice.at].match
            if choice.since is not None:
                choice.since += 1
            elif match and self._joins(choice, last):
                choice.since = 0 if self._has_branches(match) else _LINGERING
                self._habits.update([habit_of(match)] if not last.error else [])
        self._open = [choice for choice in self._open if choice.since is None or choice.since < _LINGERING]
        self._open += [_Choice(len(self._decisions) - 1)] if last.count > 1 else []

    def _joins(self, choice: _Choice, last: Decision) -> bool:
        rivals = self._decisions[choice.at].rivals
        return last.layer is None or (last.is_evidence and rivals & last.before == rivals)

    def _is_blamed(self, choice: _Choice, last: Decision) -> bool:
        match = self._decisions[choice.at].match
        if match is None or not self._source.bits(match.sources) & last.before:
            return False
        return choice.retries < _MOST_RETRIES or (choice.since is None and self._joins(choice, last))

    def _has_branches(self, match: Match) -> bool:
        theirs = (self._source.branches(source) for source in match.sources)
        return max(map(len, [self._target.branches(match.target), *theirs])) > 1

    def _retry(self, blamed: list[int]) -> None:
        """Try other options for these decisions, those with the fewest and the slightest changes first."""
        start, end = blamed[0], self._decisions[-1].place
        ranks = {at: self._decisions[at].rank for at in range(start, len(self._decisions))}
        best, least = ranks, self._cost(start)
        waiting: list[tuple[int, tuple[tuple[int, int], ...]]] = []
        changes: tuple[tuple[int, int], ...] = ()
        for _ in range(_MOST_REPLAYS):
            for following in self._next_changes(changes, blamed):
                heapq.heappush(waiting, (sum(step for _, step in following), following))
            if not waiting or least == (0, 0):
                break
            _, changes = heapq.heappop(waiting)
            tried = ranks | {at: step - (step <= ranks[at]) for at, step in changes}
            self._replay(start, end, tried)
            if (cost := self._cost(start)).beats(least):
                best, least = tried, cost
        if any(self._decisions[at].rank != rank for at, rank in best.items()):
            self._replay(start, end, best)

    def _next_changes(
        self, changes: tuple[tuple[int, int], ...], blamed: list[int]
    ) -> Iterator[tuple[tuple[int, int], ...]]:
        """A change is a decision, and which of its other options it takes, from 1. Each set of them comes once."""
        at, step = changes[-1] if changes else (-1, 0)
        if changes and step + 1 < self._decisions[at].count:
            yield (*changes[:-1], (at, step + 1))
        yield from ((*changes, (later, 1)) for later in blamed if later > at and self._decisions[later].count > 1)

    def _replay(self, start: int, end: int, ranks: Mapping[int, int]) -> None:
        first = self._decisions[start].place
        while len(self._decisions) > start:
            undone = self._decisions.pop()
            if undone.match:
                self._source.use(undone.match, -1)
            if undone.layer:
                self._operands.pop(undone.layer.reader, None)
        for place in range(first, end + 1):
            self._visit(place, ranks.get(len(self._decisions), 0))

    def _cost(self, start: int) -> _Cost:
        decisions = self._decisions[start:]
        return _Cost(sum(x.error for x in decisions), sum(bool(x.match and x.match.reordered) for x in decisions))


def _agenda(target: Layers) -> Iterator[Step | Layer | None]:
    """The layers, the varying steps between them, and None for the outputs."""
    due: dict[Step, list[Layer]] = {}
    for layer in target.all:
        due.setdefault(layer.steps[-1] if layer.steps else layer.reader, []).append(layer)
    inside = {step for layer in target.all for step in layer.steps}
    for step in target.side.graph.steps:
        yield from due.get(step, ())
        if step not in inside and target.side.varies(step.output):
            yield step
    yield None


def _sizes(layers: Iterable[Layer]) -> Counter[tuple[str, int]]:
    """How many channels there are of each kind of layer."""
    sizes: Counter[tuple[str, int]] = Counter()
    for layer in layers:
        sizes[layer.key] += layer.channels
    return sizes
