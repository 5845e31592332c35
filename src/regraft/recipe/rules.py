"""The rules of a recipe. A group is flattened here: its `from` and `to` go in front of those of each rule in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from regraft.core.errors import RegraftError, within
from regraft.core.transforms import STEPS
from regraft.recipe.expressions import Evaluate, Expression
from regraft.recipe.patterns import Pattern, Tables, Template
from regraft.recipe.toml_values import RuleStep, Table, check_keys, field, integers, one_or_many

SHAPES = ("source", "target")  # names that a rule's expressions have besides its captures
_GROUP_KEYS = ("from", "to", "when", "optional", "rules")
_STRAYS = ("keep", "unused", "unfilled", "suffix", "nest", "seed", "sources")
_FRESH_KEYS = ("fill", "values", "shape", "dtype")
_KEYS = ("from", "to", "when", "drop", "optional", "shared", "override", "steps", *_FRESH_KEYS, *STEPS)


@dataclass(frozen=True)
class Context:
    """What the rest of the recipe gives its rules. `names` are those of its settings and its `let` values."""

    names: tuple[str, ...]
    tables: Tables
    suffix: str


@dataclass(frozen=True, eq=False)
class RuleGroup:
    pattern: Pattern
    to: str
    conditions: tuple[Expression, ...]
    optional: bool


@dataclass(frozen=True)
class Fresh:
    """`wanted` is set when the rule's `to` has wildcards, and so takes its names from the target."""

    fill: Template | None
    values: Evaluate
    shape: Evaluate | None
    dtype: Template | None
    wanted: Pattern | None


@dataclass(frozen=True, eq=False)
class Rule:
    label: str
    group: RuleGroup | None
    sources: tuple[Pattern, ...]
    targets: tuple[Template, ...]
    conditions: tuple[Expression, ...]
    steps: tuple[RuleStep, ...]
    fresh: Fresh | None
    drops: bool
    optional: bool
    shared: bool
    override: bool


def read_rules(tables: Iterable[Table], context: Context) -> Iterator[Rule]:
    for number, table in enumerate(tables, 1):
        if "rules" not in table:
            yield _rule(f"rule {number}", table, None, context)
            continue
        with within(f"rule {number}"):
            group = _group(table, context)
            inner = one_or_many(table, "rules", dict)
            if not any("from" in child for child in inner):
                raise RegraftError("a group needs a rule with `from`")
        for index, child in enumerate(inner, 1):
            yield _rule(f"rule {number}.{index}", child, group, context)


def _group(table: Table, context: Context) -> RuleGroup:
    _check_strays(table)
    check_keys(table, _GROUP_KEYS)
    pattern = Pattern(field(table, "from", str, ""), context.tables)
    conditions = _conditions(table, (*context.names, *pattern.names))
    return RuleGroup(pattern, field(table, "to", str, ""), conditions, field(table, "optional", bool, False))


def _rule(label: str, table: Table, group: RuleGroup | None, context: Context) -> Rule:
    with within(label):
        _check_strays(table)
        check_keys(table, _KEYS)
        _check_form(table)
        before = group.pattern.text if group else ""
        sources = tuple(Pattern(before + text, context.tables) for text in one_or_many(table, "from", str))
        lead = sources[0] if sources else Pattern(before, context.tables)
        _check_captures(lead, sources, context)
        known = (*context.names, *lead.names, *SHAPES[: bool(sources)])
        names = [(group.to if group else "") + text + context.suffix for text in one_or_many(table, "to", str)]
        fresh = None if sources else _fresh(table, names, known, group is not None)
        return Rule(
            label,
            group,
            sources,
            () if fresh and fresh.wanted else tuple(Template.parse(name, known, lead.stars) for name in names),
            (*(group.conditions if group else ()), *_conditions(table, known)),
            tuple(_steps(table, (*known, "target"), len(names))),
            fresh,
            drops=field(table, "drop", bool, False),
            optional=field(table, "optional", bool, False) or bool(group and group.optional),
            shared=field(table, "shared", bool, False),
            override=field(table, "override", bool, False),
        )


def _check_strays(table: Table) -> None:
    """TOML gives a key at the end of the file to the last rule."""
    if isinstance(table.get("drop"), list | str):
        raise RegraftError("a `drop` list must stand before the first [[rule]]", "in a rule, write drop = true")
    for key in sorted(table.keys() & _STRAYS):
        raise RegraftError(f"`{key}` is for the whole recipe, and must stand before the first [[rule]]")


def _check_form(table: Table) -> None:
    """A rule ports tensors, makes fresh ones or drops them."""
    if table.get("drop"):
        if not isinstance(table.get("from"), str) or not table.keys() <= {"from", "when", "optional", "drop"}:
            raise RegraftError(
                "a rule that drops has one pattern in `from`, perhaps `when` and `optional`, and nothing else"
            )
    elif table.get("to", []) == []:
        raise RegraftError("`to` is missing")
    elif table.get("from", []) != []:
        for key in table.keys() & _FRESH_KEYS:
            other = {"shape": "reshape", "dtype": "cast"}.get(key)
            raise RegraftError(f"`{key}` is for fresh tensors, which have no `from`", f"try `{other}`" if other else "")
    elif ("fill" in table) == ("values" in table):
        raise RegraftError("`from` is missing", "a fresh tensor needs either `fill` or `values` instead")
    elif "values" in table and "shape" in table:
        raise RegraftError("`values` have their own shape", "try `reshape`")


def _check_captures(lead: Pattern, sources: tuple[Pattern, ...], context: Context) -> None:
    if any(set(other.names) != set(lead.names) for other in sources):
        raise RegraftError("the patterns in `from` must have the same captures")
    for name in lead.names:
        if name in context.names or name in SHAPES:
            raise RegraftError(f"the capture {{{name}}} has a name that is taken", "to compare with it, use `when`")


def _conditions(table: Table, known: tuple[str, ...]) -> tuple[Expression, ...]:
    return tuple(Expression.parse(text, known) for text in one_or_many(table, "when", str))


def _fresh(table: Table, names: list[str], known: tuple[str, ...], grouped: bool) -> Fresh:
    def text(key: str) -> Template | None:
        return Template.parse(field(table, key, str, ""), known) if key in table else None

    if len(names) > 1:
        raise RegraftError("a rule for fresh values has one name in `to`", "write a rule for each, or use a wildcard")
    wild = not grouped and "*" in names[0].replace("{*}", "")
    shape = integers(table["shape"], (*known, "target")) if "shape" in table else None
    given = table.get("values")
    values: Evaluate = Expression.parse(given, known) if isinstance(given, str) else lambda scope: given
    return Fresh(text("fill"), values, shape, text("dtype"), Pattern(names[0]) if wild else None)


def _steps(table: Table, known: tuple[str, ...], targets: int) -> Iterator[RuleStep]:
    """In the order in which they are written."""
    listed = one_or_many(table, "steps", dict)
    if listed and table.keys() & STEPS:
        raise RegraftError("a rule with `steps` has all its steps in that list")
    for item in listed:
        check_keys(item, STEPS)
    for name, value in (pair for item in listed or [dict(table)] for pair in item.items() if pair[0] in STEPS):
        if name == "split":
            value = value if isinstance(value, dict) else {"axis": value}
            value = value if "sizes" in value else {**value, "parts": value.get("parts", targets)}
        yield RuleStep.parse(name, value, known)
