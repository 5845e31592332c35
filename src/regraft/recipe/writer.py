"""Write transfers as a short recipe.

Layers whose tensors are treated alike share one group of rules. Its `from` is a pattern where the layers' numbers
follow a formula, and otherwise a table with a line for each layer. Layers in doubt never share a pattern with settled
ones, so that they can be corrected alone.
"""

import itertools
import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.text import printable
from regraft.core.transforms import Shape, Steps, Transform
from regraft.recipe.kernel_layouts import undecorated
from regraft.recipe.name_formulas import Formula, formulas
from regraft.recipe.patterns import Index, Pattern, literal

WIDTH = 118
_GUESSES = "# Names and shapes could not settle what is marked AMBIGUOUS: those are guesses. Check each one."
_UNMATCHED = "UNMATCHED: these have no source, and keep their values from --like."
_ENDING = re.compile(r"(?<=[/.])(?:vars/)?[^/.]*$|^[^/.]*$")
_FEWEST_JOINS = 3  # for a table

_JoinKind = tuple[tuple[tuple[str, str], ...], Steps]  # the text around each number, and the steps


class Fill(NamedTuple):
    """A tensor of `zeros` or `ones`. Its rule is written beside the one for the source's tensor `beside`."""

    fill: str
    shape: Shape
    beside: str
    dtype: str = ""

    def keys(self) -> list[str]:
        dtype = [f'dtype = "{self.dtype}"'] if self.dtype else []
        return [f'fill = "{self.fill}"', f"shape = {list(self.shape)}", *dtype]


@dataclass(frozen=True)
class Transfer:
    """`target = steps(sources)`. A fresh tensor has no `sources`. `doubt` says why this may be wrong."""

    target: str
    sources: tuple[str, ...]
    steps: Steps
    doubt: str = ""
    fresh: Fill | None = None


class _Rule(NamedTuple):
    """A transfer, with its scopes cut off."""

    sources: tuple[str, ...]
    target: str
    others: tuple[str, ...]

    def keys(self, pattern: str = "", template: str = "") -> list[str]:
        patterns = [_quoted(pattern + literal(source)) for source in self.sources]
        origin = [f"[{', '.join(patterns)}]"] if len(patterns) > 1 else patterns
        return [
            *(f"from = {text}" for text in origin),
            f"to = {_quoted(template + literal(self.target))}",
            *self.others,
        ]


@dataclass
class _Unit:
    """The transfers from one scope to one scope."""

    source: str
    target: str
    body: list[_Rule] = field(default_factory=list)
    doubts: dict[str, None] = field(default_factory=dict)

    @property
    def endings(self) -> set[str]:
        return {ending for rule in self.body for ending in rule.sources}


def recipe_text(about: str, transfers: Sequence[Transfer], source: Collection[str], target: Collection[str]) -> str:
    """`source` and `target` are all the names of each model. Those that no transfer has are dropped or unfilled."""
    used = {name for transfer in transfers for name in transfer.sources}
    filled = {transfer.target for transfer in transfers}
    lines = ["version = 1", f"about = {_quoted(about)}", ""]
    if any(transfer.doubt for transfer in transfers):
        lines += [_GUESSES, ""]
    unfilled = _listed(_UNMATCHED, [name for name in target if name not in filled], target)
    for key, items in (("drop", _drops(source, used)), ("unfilled", unfilled)):
        lines += [f"{key} = [", *items, "]", ""] if items else []
    joins = _numbered_joins(transfers)
    tabled = {transfer.target for rows in joins.values() for transfer in rows.values()}
    lines += _rules(_units(transfers, tabled), source)
    for number, (patterns, rows) in enumerate(joins.items(), 1):
        lines += _join_rule(patterns[0], rows, f"joins{number}")
    return "\n".join(lines).rstrip() + "\n"


def _drops(source: Collection[str], used: Collection[str]) -> list[str]:
    unused = [name for name in source if name not in used]
    return [
        *_listed("The optimiser's state.", [name for name in unused if is_optimiser_state(name)], source),
        *_listed("The target has no place for these.", [n for n in unused if not is_optimiser_state(n)], source),
    ]


def step_text(transform: Transform) -> str:
    """A first parameter that stands alone needs no name, and one that has its default is left out."""
    given = transform.arguments
    if len(given) > 1:
        return f"{transform.step} = {{ {', '.join(f'{key} = {_value_text(value)}' for key, value in given.items())} }}"
    return f"{transform.step} = {json.dumps(next(iter(given.values()), True))}"


def _value_text(value: object) -> str:
    if isinstance(value, Transform):
        return f"{{ {step_text(value)} }}"
    return f"[{', '.join(map(_value_text, value))}]" if isinstance(value, tuple) else json.dumps(value)


def _keys(transfer: Transfer) -> list[str]:
    """What a rule has besides `from` and `to`. TOML allows a key only once."""
    fill = transfer.fresh.keys() if transfer.fresh else []
    steps = [step_text(transform) for transform in transfer.steps]
    if len({transform.step for transform in transfer.steps}) < len(steps):
        return [*fill, f"steps = {_value_text(transfer.steps)}"]
    return [*fill, *steps]


def _quoted(text: str) -> str:
    """JSON's strings are TOML's, but for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str, indent: str = "") -> list[str]:
    lead = f"{indent}# "
    return textwrap.wrap(printable(text), WIDTH, initial_indent=lead, subsequent_indent=lead, break_long_words=False)


def _listed(why: str, names: Sequence[str], among: Collection[str]) -> list[str]:
    """Items of a list of patterns. Names that begin or end alike share one, if it takes in no others."""
    if not names:
        return []

    def wildcards(name: str) -> list[str]:
        head, tail = re.match(r"[^/.]*[/.]", name), re.search(r"[/.][^/.]*$", undecorated(name))
        return [*([f"{literal(head[0])}*"] if head else []), *([f"*{literal(name[tail.start() :])}"] if tail else [])]

    chosen = set(names)
    counts = Counter(text for name in names for text in wildcards(name))
    index = Index((Pattern(text), text) for text, count in counts.items() if count > 1)
    greedy = {text for name in among if name not in chosen for text, _ in index.find(name)}
    texts = (next((t for t in wildcards(name) if counts[t] > 1 and t not in greedy), literal(name)) for name in names)
    return [*_comment(why, "  "), *(f"  {_quoted(text)}," for text in dict.fromkeys(texts))]


def _scope(names: Sequence[str]) -> str:
    """The innermost scope that holds them all, with its separator."""
    scopes = [re.findall(r"[^/.]*[/.]", _ENDING.sub("", undecorated(name), 1)) for name in names]
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return "".join(parts[0] for parts in shared)


def _numbered_joins(transfers: Sequence[Transfer]) -> dict[_JoinKind, dict[str, Transfer]]:
    """Joins of layers that lie side by side and have one number, as `conv_7/bias` and `norm_7/mean`, by that number."""
    readers = Counter(name for transfer in transfers for name in transfer.sources)
    kinds: dict[_JoinKind, dict[str, Transfer]] = defaultdict(dict)
    for transfer in transfers:
        names = transfer.sources
        if len(names) < 2 or transfer.doubt or any(readers[x] > 1 for x in names) or re.search(r"\d", _scope(names)):
            continue
        parts = [re.fullmatch(r"(.*?)(\d+)([/._].*|)", name) for name in names]
        if len(numbers := {part[2] if part else "" for part in parts}) == 1 and all(numbers):
            around = tuple((part[1], part[3]) for part in parts if part)
            kinds[around, transfer.steps][numbers.pop()] = transfer
    return {kind: rows for kind, rows in kinds.items() if len(rows) >= _FEWEST_JOINS}


def _join_rule(around: Sequence[tuple[str, str]], rows: dict[str, Transfer], table: str) -> Iterator[str]:
    patterns = (_quoted(f"{literal(before)}{{name:{table}}}{literal(after)}") for before, after in around)
    yield from ("[[rule]]", f"from = [{', '.join(patterns)}]", 'to = "{name}"', *_keys(next(iter(rows.values()))), "")
    yield f"[tables.{table}]"
    yield from (f"{_quoted(number)} = {_quoted(transfer.target)}" for number, transfer in rows.items())
    yield ""


def _units(transfers: Sequence[Transfer], without: Collection[str]) -> list[_Unit]:
    readers = Counter(name for transfer in transfers for name in transfer.sources)
    homes = {name: _scope(transfer.sources) for transfer in transfers for name in transfer.sources}
    units: dict[tuple[str, str], _Unit] = {}
    for transfer in (each for each in transfers if each.target not in without):
        key = (
            homes.get(transfer.fresh.beside, "") if transfer.fresh else _scope(transfer.sources),
            _scope([transfer.target]),
        )
        unit = units.setdefault(key, _Unit(*key))
        endings = tuple(name[len(unit.source) :] for name in transfer.sources)
        shared = ["shared = true"] if any(readers[name] > 1 for name in transfer.sources) else []
        unit.body.append(_Rule(endings, transfer.target[len(unit.target) :], (*_keys(transfer), *shared)))
        if transfer.doubt:
            unit.doubts[transfer.doubt] = None
    return list(units.values())


def _rules(units: list[_Unit], source: Collection[str]) -> Iterator[str]:
    alike: dict[frozenset[_Rule], list[_Unit]] = defaultdict(list)
    for unit in units:
        if unit.source and unit.endings:
            alike[frozenset(unit.body)].append(unit)
        else:
            yield from _alone(unit)
    kinds = list(alike.values())
    tables = (f"layers{number}" for number in itertools.count(1))
    for kind, found in zip(kinds, _safe_formulas(kinds, source), strict=True):
        covered = {row for formula in found for row in formula.rows}
        single = [Formula("", "", unit.source, unit.target, [at]) for at, unit in enumerate(kind) if at not in covered]
        blocks: dict[tuple[str, str], list[Formula]] = defaultdict(list)
        for formula in (*single, *found):
            blocks[formula.pattern, formula.template].append(formula)
        for block in blocks.values():
            yield from _block(block, kind, tables)


def _block(block: list[Formula], kind: list[_Unit], tables: Iterator[str]) -> Iterator[str]:
    """Formulas that differ only in what follows their last number."""
    pattern, template, body = block[0].pattern, block[0].template, kind[0].body
    if len({formula.source_tail for formula in block}) == len(block) > 1:
        table = next(tables)
        yield from _group(f"{pattern}{{layer:{table}}}", f"{template}{{layer}}", body)
        yield f"[tables.{table}]"
        for formula in block:
            yield from _doubts([kind[row] for row in formula.rows])
            yield f"{_quoted(formula.source_tail)} = {_quoted(formula.target_tail)}"
        yield ""
        return
    for formula in block:
        yield from _doubts([kind[row] for row in formula.rows])
        yield from _group(pattern + literal(formula.source_tail), template + literal(formula.target_tail), body)


def _formulas(kind: list[_Unit]) -> Iterator[Formula]:
    """For the settled units, and apart from them for those in doubt."""
    for doubted, fewest in ((False, 2), (True, 3)):
        rows = [at for at, unit in enumerate(kind) if bool(unit.doubts) == doubted]
        for formula in formulas([(kind[at].source, kind[at].target) for at in rows], fewest):
            yield formula._replace(rows=[rows[row] for row in formula.rows])


def _safe_formulas(kinds: list[list[_Unit]], source: Collection[str]) -> list[list[Formula]]:
    """For each kind, the formulas that match no name but those that they stand for."""
    found = [(number, formula) for number, kind in enumerate(kinds) for formula in _formulas(kind)]
    endings = [kind[0].endings for kind in kinds]
    index = Index(
        (Pattern(f.pattern + literal(f.source_tail + end)), at)
        for at, (number, f) in enumerate(found)
        for end in endings[number]
    )
    hits = Counter(at for name in source for at, _ in index.find(name))
    safe: list[list[Formula]] = [[] for _ in kinds]
    for at, (number, formula) in enumerate(found):
        if hits[at] == len(formula.rows) * len(endings[number]):
            safe[number].append(formula)
    return safe


def _doubts(units: Sequence[_Unit]) -> Iterator[str]:
    first, *others = (unit.target.rstrip("/.") for unit in units)
    for doubt in units[0].doubts:
        yield from _comment(f"AMBIGUOUS {first}: {doubt}".replace(" :", ":", 1))
    if units[0].doubts and others:
        yield from _comment(f"Likewise {', '.join(others)}.")


def _group(pattern: str, template: str, body: Sequence[_Rule]) -> list[str]:
    if len(body) == 1:
        return ["[[rule]]", *body[0].keys(pattern, template), ""]
    rules = (f"  {{ {', '.join(rule.keys())} }}," for rule in body)
    return ["[[rule]]", f"from = {_quoted(pattern)}", f"to = {_quoted(template)}", "rules = [", *rules, "]", ""]


def _alone(unit: _Unit) -> Iterator[str]:
    yield from _doubts([unit])
    for rule in unit.body:
        yield from _group("", literal(unit.target), [rule])
