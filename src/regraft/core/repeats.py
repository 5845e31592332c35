"""Fold the rows of repeated blocks into one: `layer.0.weight` to `layer.11.weight` become `layer.{0..11}.weight`."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(r"([0-9]{1,9})")
_FEWEST = 3  # rows that are worth folding


def folded(rows: Iterable[Sequence[str]]) -> list[list[str]]:
    """Rows whose first cells differ only in their numbers, and whose other cells are equal, stand where the first did.

    Each row gains a last cell, which says how many it stands for.
    """
    groups: dict[object, list[tuple[int, Sequence[str]]]] = defaultdict(list)
    for position, row in enumerate(rows):
        groups[tuple(_NUMBER.split(row[0])[::2]), tuple(row[1:])].append((position, row))
    result: dict[int, list[str]] = {}
    for group in groups.values():
        if len(group) < _FEWEST:
            result |= {position: [*row, ""] for position, row in group}
        else:
            position, first = group[0]
            result[position] = [_pattern([row[0] for _, row in group]), *first[1:], f"{len(group):,} times"]
    return [result[position] for position in sorted(result)]


def _pattern(names: Sequence[str]) -> str:
    parts = zip(*map(_NUMBER.split, names), strict=True)
    return "".join(words[0] if len(set(words)) == 1 else _range(sorted(set(words), key=int)) for words in parts)


def _range(numbers: Sequence[str]) -> str:
    """As a shell would expand it. Numbers with uneven gaps are a star."""
    steps = {int(after) - int(before) for before, after in itertools.pairwise(numbers)}
    if len(numbers) > 2 and len(steps) == 1:
        return f"{{{numbers[0]}..{numbers[-1]}{'' if steps == {1} else f'..{steps.pop()}'}}}"
    return f"{{{','.join(numbers)}}}" if len(numbers) <= 4 else "*"
