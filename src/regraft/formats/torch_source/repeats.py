"""Find the run of statements whose repeats would save the most lines as a class.

Two runs are alike if they do the same to their inputs with the same classes of layer. Their layers may differ in sizes,
which become the class's arguments. Names only break ties, since Caffe's have no scopes.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from regraft.formats.torch_source import naming
from regraft.formats.torch_source.members import NORMS, TAILS, Member, members_in
from regraft.formats.torch_source.syntax import ANCHOR, Expr, Statement, Symbol, Var, replaced, walk

_LONGEST = 250
_LONGEST_CHAIN = 24
_MOST_INPUTS = 4
_MOST_SIZES = 3
_MOST_RESULTS = 2
_CLASS_LINES = 6
_WHOLE = 1.6  # favours a run that alone reads its input, as a residual block does and its branch does not

ACTIVATIONS = {
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leaky_relu": "LeakyReLU",
    "elu": "ELU",
    "gelu": "GELU",
    "silu": "SiLU",
    "hardswish": "Hardswish",
}


@dataclass
class StatementRun:
    """`body[start:stop]`, what it reads from before, and its members in the order of their use."""

    start: int
    stop: int
    inputs: list[Var] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    results: list[Var] = field(default_factory=list)


def activation_in(statement: Statement) -> str | None:
    callee = statement.value.parts[0] if statement.value.form == "call" else statement.value
    return ACTIVATIONS.get(callee.text) if callee.form == "attribute" else None


def best_repeat(body: Sequence[Statement], anchor: Var | None, tied: set[Member]) -> list[StatementRun]:
    """Runs that are alike and do not overlap. Empty if none are worth a class."""
    finder = _Finder(body, anchor, tied)
    return max(map(finder.judge, finder.groups()), key=lambda judged: judged[0], default=(0, []))[1]


def _pointwise(run: StatementRun) -> tuple[bool, ...]:
    """Which of several convolutions are 1 x 1. Blocks must agree in that, though their other sizes may differ."""
    sizes = [a.value for member in run.members for a in member.constructor.arguments if a.name == "kernel_size"]
    return tuple(size.text == "1" for size in sizes) if sizes[1:] else ()


def _tensor_count(run: StatementRun) -> int:
    return sum(var.holds != "number" for var in run.inputs)


def _has_few_inputs(run: StatementRun) -> bool:
    """Sizes count apart, so that a transformer's block may take its batch and its length too."""
    return len(run.inputs) <= _MOST_INPUTS + _MOST_SIZES and _tensor_count(run) <= _MOST_INPUTS


def _without_chains(group: list[StatementRun], length: int) -> list[StatementRun]:
    """Drop long runs that span two or more repeats. They are rows of blocks, and growing them takes quadratic time."""
    if length < _LONGEST_CHAIN:
        return group
    return [run for run, after in itertools.pairwise(group) if 2 * (after.start - run.start) > length] + group[-1:]


def _is_one_scope(run: StatementRun, runs: Sequence[StatementRun]) -> bool:
    """Whether the names of its layers start alike, and unlike those of a neighbour."""
    other = runs[-1] if run is runs[-2] else runs[-2]
    first, last, beside = (naming.words(member.hint) for member in (run.members[0], run.members[-1], other.members[0]))
    return len(naming.shared_start([first, last])) > len(naming.shared_start([first, beside]))


class _Finder:
    def __init__(self, body: Sequence[Statement], anchor: Var | None, tied: set[Member]) -> None:
        self.body, self.anchor = body, anchor
        self.symbols = [[leaf for leaf in walk(s.value) if isinstance(leaf, Symbol)] for s in body]
        self.made = {var: (at, index) for at, s in enumerate(body) for index, var in enumerate(s.targets)}
        self.uses: dict[Expr, list[int]] = defaultdict(list)
        for at, statement in enumerate(body):
            for symbol in {*statement.reads(), *members_in([statement])}:
                self.uses[symbol].append(at)
        self.classes = {member.constructor.callee for member in members_in(body)}
        outlines: dict[Expr, int] = {}
        self.outlines = [outlines.setdefault(self._outline(at), len(outlines)) for at in range(len(body))]
        self.movable = [
            s.form in ("assign", "unpack") and tied.isdisjoint(used) and not any(var.mutable for var in s.targets)
            for s, used in zip(body, self.symbols, strict=True)
        ]
        self.is_tail = [self._is_tail(at) for at in range(len(body))]
        self.anchored = [ANCHOR in walk(statement.value) for statement in body]

    def _outline(self, at: int) -> Expr:
        """The statement without what may differ between repeats."""
        blanks: dict[Expr, Expr] = {
            s: self._class_of(s) if isinstance(s, Member) else Expr("blank") for s in self.symbols[at]
        }
        statement = self.body[at]
        return Expr(statement.form, str(len(statement.targets)), [replaced(statement.value, blanks)])

    def _class_of(self, member: Member) -> Expr:
        general = member.general
        made = general if general is not None and general.callee in self.classes else member.constructor
        return Expr("class", member.kind, [made.callee, *(argument.name for argument in made.arguments)])

    def _is_tail(self, at: int) -> bool:
        """A block must not part a layer from its normalisation or activation."""
        reads, kinds = self.body[at].reads(), {member.kind for member in members_in([self.body[at]])}
        if len(reads) != 1 or self.uses[reads[0]] != [at] or reads[0] not in self.made:
            return False
        if kinds & NORMS:
            return bool(members_in([self.body[self.made[reads[0]][0]]]))
        return bool(kinds & TAILS or activation_in(self.body[at]))

    def groups(self) -> Iterator[list[StatementRun]]:
        """Grow all runs a statement at a time, and keep growing those that are still like another."""
        starts = (at for at, statement in enumerate(self.body) if statement.value.text != "+")
        groups = [[StatementRun(at, at) for at in starts if not self.is_tail[at]]]
        for length in range(1, _LONGEST):
            longer: dict[Hashable, list[StatementRun]] = defaultdict(list)
            for index, group in enumerate(groups):
                for run in group:
                    if self.movable[run.stop] and (step := self._grow(run)) and _has_few_inputs(run):
                        longer[index, step].append(run)
            kept = (_without_chains(group, length) for group in longer.values())
            groups = [group for group in kept if group[-1].start - group[0].start >= length]
            yield from (group for group in groups if length > 1)

    def _grow(self, run: StatementRun) -> Hashable:
        """Add the next statement. Returns what it does, in the run's own terms."""
        step: list[Hashable] = [self.outlines[run.stop]]
        for symbol in self.symbols[run.stop]:
            if isinstance(symbol, Member):
                run.members += [] if symbol in run.members else [symbol]
                step.append(run.members.index(symbol))
            elif isinstance(symbol, Var) and (made := self.made.get(symbol, (-1, 0)))[0] >= run.start:
                step.append((made[0] - run.start, made[1]))
            elif isinstance(symbol, Var):
                run.inputs += [] if symbol in run.inputs else [symbol]
                step.append((run.inputs.index(symbol), symbol.holds))
        run.stop += 1
        return tuple(step)

    def judge(self, group: list[StatementRun]) -> tuple[float, list[StatementRun]]:
        """About how many lines a class would save, and the runs that it would stand for."""
        first = group[0]
        if not first.members or not first.inputs or self._is_chain(first) or not self._has_anchor(first):
            return 0, []
        runs = self._owning(self._alike([run for run in group if not self.is_tail[run.stop]]))
        lines = len(first.members) + (first.stop - first.start) / 2
        saved = (len(runs) - 1) * lines - 2 * len(runs) - _CLASS_LINES
        if saved <= 0 or self._is_several_units(first) or self._ends_inside_a_unit(runs[0]):
            return 0, []
        whole = sum(self._uses_up(run) + _is_one_scope(run, runs) / 2 for run in runs) / len(runs)
        return saved * _WHOLE**whole / max(_tensor_count(first), 1) ** 0.5 / len(runs[0].results), runs

    def _uses_up(self, run: StatementRun) -> bool:
        uses = self.uses[run.inputs[0]]
        return uses[-1] < run.stop and all(at >= run.start or self.body[at].form == "do" for at in uses)

    def _is_chain(self, run: StatementRun) -> bool:
        """Several blocks in a row are no new block."""
        outlines = self.outlines[run.start : run.stop]
        if len(run.members) == len(outlines) and all(member.kind == "block" for member in run.members):
            return True
        periods = (n for n in range(1, len(outlines) // 2 + 1) if len(outlines) % n == 0)
        return any(outlines[n:] == outlines[:-n] for n in periods)

    def _is_several_units(self, run: StatementRun) -> bool:
        """A residual or branched unit is a block by itself, and takes in no convolution from before or after it."""
        last = {var: at for at in range(run.start, run.stop) for var in self.body[at].reads()}
        reach, start, units = max(last[var] for var in run.inputs), run.start, []
        for at in range(run.start, run.stop):
            if reach <= at:
                units.append(self.body[start : at + 1])
                start = at + 1
            reach = max(reach, *(last.get(var, 0) for var in self.body[at].targets))
        heavy = [unit for unit in units if any(member.kind in ("conv", "block") for member in members_in(unit))]
        return len(heavy) > 1 and any(len(unit) > 1 and unit[-1].value.text != "*" for unit in heavy)

    def _ends_inside_a_unit(self, run: StatementRun) -> bool:
        """It would return a residual unit's input and its branch, and leave their sum to the caller."""
        after = self.body[run.stop].value
        return len(run.results) > 1 and after.text == "+" and set(after.parts) == set(run.results)

    def _has_anchor(self, run: StatementRun) -> bool:
        if self.anchor is None or not any(self.anchored[run.start : run.stop]):
            return True
        return any(var.holds == self.anchor.holds for var in run.inputs)

    def _alike(self, runs: list[StatementRun]) -> list[StatementRun]:
        """The most runs that do not overlap and have the same results. A run may leave some of those results unused."""
        builds = [(run, self._results(run), _pointwise(run)) for run in runs]
        counts = Counter((places, build) for _, places, build in builds if places)
        if not counts:
            return []
        (wanted, usual), alike = counts.most_common(1)[0][0], list[StatementRun]()
        for run, places, build in builds:
            if places and set(places) <= set(wanted) and build == usual and (not alike or alike[-1].stop <= run.start):
                results = [self.body[run.start + at].targets[index] for at, index in wanted]
                alike.append(StatementRun(run.start, run.stop, list(run.inputs), list(run.members), results))
        return alike

    def _results(self, run: StatementRun) -> tuple[tuple[int, int], ...]:
        """Which targets of which of its statements are used after it. Empty if there are too many."""
        places: list[tuple[int, int]] = []
        for at, statement in enumerate(self.body[run.start : run.stop]):
            places += [(at, n) for n, var in enumerate(statement.targets) if max(self.uses[var], default=0) >= run.stop]
            if len(places) > _MOST_RESULTS:
                return ()
        return tuple(places)

    def _owning(self, runs: list[StatementRun]) -> list[StatementRun]:
        """Those whose members nothing else uses. Runs with the very same members are one instance, called again."""
        spans: dict[tuple[Member, ...], list[StatementRun]] = defaultdict(list)
        for run in runs:
            spans[tuple(run.members)].append(run)
        owned = []
        for members, calls in spans.items():
            inside = {at for run in calls for at in range(run.start, run.stop)}
            owned += calls if all(inside.issuperset(self.uses[member]) for member in members) else []
        return sorted(owned, key=lambda run: run.start)
