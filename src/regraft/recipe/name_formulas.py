"""Find the patterns behind pairs of names, such as `unit_{a:int}/` to `layer.{a - 1}.`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from regraft.recipe.patterns import literal

_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,8})(?![0-9])")
_CAPTURES = "abcdefgh"


class Formula(NamedTuple):
    """The tails are the plain text after the last field. `rows` are the indices of the pairs that it stands for."""

    pattern: str
    template: str
    source_tail: str
    target_tail: str
    rows: list[int]


class _Row(NamedTuple):
    at: int
    source: tuple[int, ...]
    target: tuple[int, ...]


def formulas(pairs: Sequence[tuple[str, str]], fewest: int) -> Iterator[Formula]:
    """Pairs that follow no pattern, with at least `fewest` in it, are left out."""
    families: dict[tuple[tuple[str, ...], tuple[str, ...]], list[_Row]] = defaultdict(list)
    for at, names in enumerate(pairs):
        source, target = (_NUMBER.split(name) for name in names)
        row = _Row(at, tuple(map(int, source[1::2])), tuple(map(int, target[1::2])))
        families[tuple(source[::2]), tuple(target[::2])].append(row)
    for (source_text, target_text), rows in families.items():
        if len(source_text) <= len(_CAPTURES):
            yield from _fit(source_text, target_text, rows, fewest)


def _fit(source_text: Sequence[str], target_text: Sequence[str], rows: list[_Row], fewest: int) -> Iterator[Formula]:
    """Where no one formula serves, the rows are split by the number that takes the fewest values."""
    columns = list(zip(*(row.source for row in rows), strict=True))
    varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
    if len(rows) < fewest or not varying:
        return
    captures = {name: columns[at] for name, at in zip(_CAPTURES, varying, strict=False)}
    results = [_expression(column, captures) for column in zip(*(row.target for row in rows), strict=True)]
    if all(results):
        fields = [
            f"{{{_CAPTURES[varying.index(at)]}:int}}" if at in varying else str(c[0]) for at, c in enumerate(columns)
        ]
        (pattern, source_tail), (template, target_tail) = _woven(source_text, fields), _woven(target_text, results)
        yield Formula(pattern, template, source_tail, target_tail, [row.at for row in rows])
        return
    coarsest = min(varying, key=lambda at: len(set(columns[at])))
    parts: dict[int, list[_Row]] = defaultdict(list)
    for row in rows:
        parts[row.source[coarsest]].append(row)
    for part in parts.values():
        yield from _fit(source_text, target_text, part, fewest)


def _expression(wanted: tuple[int, ...], captures: dict[str, tuple[int, ...]]) -> str:
    """A constant, or a line through one capture. Any two points lie on a line, so a slope other than 1 needs three."""
    if len(set(wanted)) == 1:
        return str(wanted[0])
    for name, given in captures.items():
        other = next(at for at, value in enumerate(given) if value != given[0])
        slope = (wanted[other] - wanted[0]) // (given[other] - given[0])
        offset = wanted[0] - slope * given[0]
        if (slope == 1 or len(set(given)) > 2) and all(
            slope * x + offset == y for x, y in zip(given, wanted, strict=True)
        ):
            term = name if abs(slope) == 1 else f"{abs(slope)} * {name}"
            if slope < 0:
                return f"{{{offset} - {term}}}"
            return f"{{{term} {'-' if offset < 0 else '+'} {abs(offset)}}}" if offset else f"{{{term}}}"
    return ""


def _woven(texts: Sequence[str], fields: Sequence[str]) -> tuple[str, str]:
    """The part up to the last field in braces, escaped, and the plain text after it."""
    end = max((at + 1 for at, field in enumerate(fields) if field.startswith("{")), default=0)
    pieces = list(zip(texts, [*fields, ""], strict=True))
    head, tail = "".join(literal(text) + field for text, field in pieces[:end]), "".join(map("".join, pieces[end:]))
    return (head + tail[0], tail[1:]) if head and tail.startswith(("/", ".")) else (head, tail)
