"""Work out what a recipe does to a model. No value is read.

Each tensor of the source goes to the first of these that takes it: the `drop` list, a rule that drops, the other rules,
the `keep` list, and `unused`. Rules see the source alone, never each other's results, so their order does not matter.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from regraft.core.dtypes import dtype_named
from regraft.core.errors import RegraftError, some, within
from regraft.core.tensor import Tensor, located
from regraft.core.text import counted
from regraft.core.transforms import Join, rounding
from regraft.recipe import initialisers
from regraft.recipe.expressions import Scope, truth
from regraft.recipe.parser import Recipe, Value, bind
from regraft.recipe.patterns import Captures, Index, Pattern, matching
from regraft.recipe.plan import Entry, Plan
from regraft.recipe.rules import Fresh, Rule, RuleGroup
from regraft.recipe.scopes import Lazy, recipe_scope

Key = tuple[object, ...]

_MOST_IDLE = 5


class _Hit(NamedTuple):
    """A rule, which of its patterns matched a name, and what that captured."""

    rule: Rule
    at: int
    captures: Captures


def apply(recipe: Recipe, plan: Plan, settings: Mapping[str, Value], seed: int | None = None) -> None:
    scope = recipe_scope(recipe, bind(recipe.settings, settings), plan.source)
    for condition, otherwise in recipe.requirements:
        if not truth(condition(scope)):
            raise RegraftError(otherwise or f"`{condition.text}` does not hold")
    _Application(recipe, plan, scope, recipe.seed if seed is None else seed).run()


def _key(pattern: Pattern, captures: Captures) -> Key:
    return tuple([captures[name] for name in pattern.names])


class _Application:
    def __init__(self, recipe: Recipe, plan: Plan, scope: Scope, seed: int) -> None:
        self.recipe, self.plan, self.scope, self.seed = recipe, plan, scope, seed
        self.rules = [rule for rule in recipe.rules if self._is_on(rule)]
        self.busy: set[Rule] = set()  # the rules that have matched a tensor
        self.layers: dict[RuleGroup, dict[Key, Captures]] = defaultdict(dict)  # each place at which a group applies
        self.seen: dict[Rule, set[Key]] = defaultdict(set)  # those places, for each rule of the group
        self.joins: dict[tuple[Rule, Key], dict[int, str]] = defaultdict(dict)
        self.overrides: list[tuple[str, Entry]] = []

    def run(self) -> None:
        plan, recipe = self.plan, self.recipe
        listed = set(matching(recipe.drop, plan.source))
        plan.dropped |= listed
        values = set(plan.source.value_names)
        plan.dropped_values.update(matching(recipe.drop, values))
        if recipe.unused == "drop":
            plan.dropped_values |= values - set(matching(recipe.keep, values))
        index = Index((pattern, (rule, at)) for rule in self.rules for at, pattern in enumerate(rule.sources))
        kept = Index((pattern, None) for pattern in recipe.keep)
        for name in plan.source:
            prefix = plan.prefix_of(name)  # A wildcard does not reach into a named source.
            hits = [_Hit(rule, at, captures) for (rule, at), captures in index.find(name)]
            hits = [hit for hit in hits if hit.rule.sources[hit.at].prefix.startswith(prefix)]
            if name in plan.source.bookkeeping or self._offer(name, hits, name in listed):
                continue
            if not prefix and (kept.find(name) or recipe.unused == "keep"):
                plan.copy(name)
            elif recipe.unused == "drop":
                plan.dropped.add(name)
        self._check_complete()
        self._check_busy()
        self._check_kept()
        self._make_fresh()
        self._override()
        self._nest()
        plan.unfilled.update(matching(recipe.unfilled, plan.like))

    def _is_on(self, rule: Rule) -> bool:
        """A condition on the settings alone turns the whole rule off."""
        general = self.recipe.settings.keys() | self.recipe.values.keys()
        with within(rule.label):
            return all(truth(condition(self.scope)) for condition in rule.conditions if condition.names <= general)

    def _holds(self, rule: Rule, captures: Captures, name: str) -> bool:
        if not rule.conditions:
            return True
        try:
            scope = self._scope(captures, [name] if name else [])
            return all(truth(condition(scope)) for condition in rule.conditions)
        except RegraftError as error:
            self._fail(rule, [name], error)
            return False

    def _scope(self, captures: Captures, sources: list[str]) -> Lazy:
        shapes = {"source": self.plan.source[sources[0]].shape} if sources else {}
        return Lazy(captures | shapes, self._otherwise)

    def _otherwise(self, name: str) -> object:
        if name != "target":
            return self.scope[name]
        if not self.plan.like:
            raise RegraftError("the target's shape is needed", "name the target with --like")
        raise RegraftError("the target has no tensor of the name that this rule gives")

    def _offer(self, name: str, hits: list[_Hit], listed: bool) -> bool:
        """Whether the tensor was taken or dropped."""
        for rule, _, captures in hits:
            if rule.group:
                self.seen[rule].add(_key(rule.group.pattern, captures))
        if any(rule.drops and self._holds(rule, captures, name) for rule, _, captures in hits):
            self.plan.dropped.add(name)
        if name in self.plan.dropped:
            self.busy.update(rule for rule, _, _ in hits if rule.drops or not listed)
            return True
        hits = [hit for hit in hits if not hit.rule.drops and self._holds(hit.rule, hit.captures, name)]
        self.busy.update(rule for rule, _, _ in hits)
        self._share_out(name, hits)
        return bool(hits)

    def _share_out(self, name: str, hits: list[_Hit]) -> None:
        """Of the rules that want a tensor, one at most may have it, besides those that share."""
        if any(rule.override for rule, _, _ in hits):
            hits = [hit for hit in hits if hit.rule.override or hit.rule.shared]
        if len(takers := dict.fromkeys(rule.label for rule, _, _ in hits if not rule.shared)) > 1:
            advice = "narrow a pattern, or add override = true to the one that wins, or shared = true to use both"
            self.plan.fail(f"{' and '.join(takers)} take the same tensor", name, sources=[name], advice=advice)
            return
        for rule, at, captures in hits:
            self._take(rule, at, captures, name)

    def _take(self, rule: Rule, at: int, captures: Captures, name: str) -> None:
        if rule.group:
            pattern = rule.group.pattern
            self.layers[rule.group][_key(pattern, captures)] = {key: captures[key] for key in pattern.names}
        sources = [name]
        if len(rule.sources) > 1:
            key = rule, _key(rule.sources[0], captures)
            if (first := self.joins[key].setdefault(at, name)) != name:
                self.plan.fail(f"{rule.label}: two tensors for one place in `from`", first, name, sources=[name])
            if len(self.joins[key]) < len(rule.sources):
                return
            sources = [source for _, source in sorted(self.joins.pop(key).items())]
        self._make(rule, captures, sources)

    def _make(self, rule: Rule, captures: Captures, sources: list[str], target: str = "") -> None:
        """`target` is the name, for a rule that has no template."""
        scope, names = self._scope(captures, sources), [target]
        try:
            names = [template(scope) for template in rule.targets] or names
            entries = self._entries(rule, scope, sources, names)
        except RegraftError as error:
            self._fail(rule, sources or names, error)
            self.plan.excused.update(names)
            return
        for name, entry in zip(names, entries, strict=True):
            if rule.override:
                self.overrides.append((name, entry))
            else:
                self.plan.put(name, entry)

    def _entries(self, rule: Rule, scope: Lazy, sources: list[str], names: list[str]) -> list[Entry]:
        if not all(names):
            raise RegraftError("the new name is empty")
        if names[0] in self.plan.like:
            scope["target"] = self.plan.like[names[0]].shape
        given = [self.plan.source[name] for name in sources]
        tensors, words = self._fresh(rule.fresh, names[0], scope) if rule.fresh else (given, [])
        steps = []
        for step, text in (step.bind(scope) for step in rule.steps):
            with within(text):
                tensors = step.apply_all(tensors)
            steps.append(step)
            words.append(text)
        if len(tensors) not in (1, len(names)):
            raise RegraftError(f"{len(tensors)} tensors for {counted(len(names), 'name')}", "add `concat` or `split`")
        apart = len(sources) == len(names) and not any(isinstance(step, Join) for step in steps)
        return [
            Entry(
                located(tensor, name, rounding.Overflow) if steps else tensor,
                (sources[at],) if apart else tuple(sources),
                ", ".join(words),
                rule.label,
                steps=tuple(steps),
            )
            for at, (name, tensor) in enumerate(zip(names, itertools.cycle(tensors)))
        ]

    def _fresh(self, how: Fresh, name: str, scope: Scope) -> tuple[list[Tensor], list[str]]:
        wanted = self.plan.like.get(name)
        dtype = wanted.dtype if wanted and not how.dtype else dtype_named(how.dtype(scope) if how.dtype else "float32")
        if how.fill is None:
            return [initialisers.constant(how.values(scope), dtype)], ["constant"]
        shape = how.shape(scope) if how.shape else scope["target"]
        return [initialisers.filled(how.fill(scope), shape, dtype, self.seed, name)], [how.fill(scope)]

    def _make_fresh(self) -> None:
        for rule in self.rules:
            if rule.fresh is None:
                continue
            if rule.fresh.wanted is None:
                for captures in self.layers[rule.group].values() if rule.group else [{}]:
                    if self._holds(rule, captures, ""):
                        self._make(rule, captures, [])
                continue
            names = matching([rule.fresh.wanted], self.plan.like)
            if not names and not rule.optional:
                advice = "a wildcard in `to` takes its names from --like"
                self.plan.fail(f"{rule.label}: {rule.fresh.wanted.text} matches nothing in the target", advice=advice)
            for name in names:
                self._make(rule, {}, [], name)

    def _fail(self, rule: Rule, names: list[str], error: RegraftError) -> None:
        line = f"{' + '.join(names)}: {error.args[0]}".removeprefix(": ")
        self.plan.fail(f"{rule.label} cannot be applied", line, sources=names, advice=" ".join(error.args[1:]))

    def _check_complete(self) -> None:
        for (rule, _), found in self.joins.items():
            missing = next(pattern.text for at, pattern in enumerate(rule.sources) if at not in found)
            self._fail(rule, list(found.values()), RegraftError(f"it has no partner that matches {missing}"))
        for rule in self.rules:
            if rule.group and rule.sources and rule in self.busy and not (rule.optional or rule.drops):
                for key, captures in self.layers[rule.group].items():
                    if key not in self.seen[rule] and self._is_due(rule, captures):
                        where = ", ".join(f"{name.replace('_', '*')} = {value}" for name, value in captures.items())
                        advice = "if some layers have none, add optional = true to that rule"
                        self.plan.fail(
                            f"{rule.label}: the source lacks {rule.sources[0].text}", f"for {where}", advice=advice
                        )

    def _is_due(self, rule: Rule, captures: Captures) -> bool:
        """Whether a rule of a group should have matched here. A condition on its own tensor may have said no."""
        own = {"source", *rule.sources[0].names} - captures.keys()
        return not any(condition.names & own for condition in rule.conditions) and self._holds(rule, captures, "")

    def _check_busy(self) -> None:
        porting = [rule for rule in self.rules if rule.sources]
        idle = [rule for rule in porting if not rule.optional and rule not in self.busy]
        if len(idle) > _MOST_IDLE and not self.busy:
            raise RegraftError(
                f"none of its {len(porting)} rules matches a tensor",
                *some((f"{rule.label}: {rule.sources[0].text}" for rule in idle), _MOST_IDLE),
                "is the recipe meant for this model? `regraft inspect` lists its tensors",
            )
        left = self.plan.left_over()[:2000] if 0 < len(idle) <= _MOST_IDLE else []
        for rule in idle:
            pattern = rule.sources[0]
            if len(idle) <= _MOST_IDLE and (dropped := matching([pattern], self.plan.dropped)):
                advice = f"`drop` has taken {min(dropped)}"
            else:
                advice = pattern.advice(left) or "if that is fine, add optional = true"
            self.plan.fail(f"{rule.label}: {pattern.text} matches no tensor", advice=advice)

    def _check_kept(self) -> None:
        """Beside `unused = "drop"`, a typo in `keep` would lose a tensor."""
        for pattern in self.recipe.keep if self.recipe.unused == "drop" else ():
            if not any(pattern.match(name) is not None for name in (*self.plan.source, *self.plan.source.value_names)):
                self.plan.fail(f"`keep`: {pattern.text} matches no tensor", advice=pattern.advice(self.plan.source))

    def _override(self) -> None:
        entries = self.plan.entries
        displaced = [entries.pop(name) for name, _ in self.overrides if name in entries]
        for name, entry in self.overrides:
            self.plan.put(name, entry)
        if displaced:
            self.plan.dropped |= {name for entry in displaced for name in entry.sources} & set(self.plan.left_over())

    def _nest(self) -> None:
        leads = tuple(f"{key}." for key in self.recipe.nest)
        if leads and self.plan.sound and not any(name.startswith(leads) for name in self.plan.entries):
            self.plan.fail(f"`nest`: no new name begins with {' or '.join(leads)}")
        for name, entry in self.plan.entries.items():
            if key := next((key for key in self.recipe.nest if name.startswith(f"{key}.")), None):
                self.plan.entries[name] = replace(entry, nesting=(key, name[len(key) + 1 :]))
