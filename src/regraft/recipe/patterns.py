"""Patterns that match whole names, and templates that make new ones.

    *  **          any characters, separators too. `**/` also matches nothing at all.
    {x}            one or more characters other than `/` and `.`
    {x:int}        digits
    {x:*}          any characters, or none
    {x:a|b=c}      one of these words. The capture holds what follows `=`, if anything does.
    {x:TABLE}      a key of that table. The capture holds its value.
    {{  }}  {*}    the characters themselves

Where there is a choice, digits take as much as they can and the others as little, so `{x}{n:int}` reads `conv12` as
`conv` and 12. A capture that is written twice must match the same text twice. In a template, braces hold an expression,
and each `*` stands for what the `*` at the same position in the pattern matched.
"""

import itertools
import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from regraft.core.errors import RegraftError, nearest, within
from regraft.core.text import counted
from regraft.recipe.expressions import Expression, Scope, integer

MAX_WILDCARDS = 6  # each multiplies the ways in which a name can fail to match
Tables = Mapping[str, Mapping[str, str | int]]
Captures = dict[str, Any]
T = TypeVar("T")

_TOKEN = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|(?:^|(?<=/))\*\*/|\*+|[{}])")
_ESCAPES = {"{{": "{", "}}": "}", "{*}": "*"}
_KINDS = {"": r"[^/.]+?", "int": r"[0-9]+", "*": r".*?"}
_REGULAR = re.compile(r"^\^|\$$|\\[dw.]|\(\.[*+]|\[0-9\]")
_NOTHING = "(?!)"  # what an empty table matches
_OPEN = ("+?)", "*?)")
_FEW_PATTERNS = 16  # Trying this many is as quick as searching a name for their middles.


def literal(name: str) -> str:
    """The pattern, or template, that stands for this name alone."""
    return re.sub(r"[{}*]", lambda found: "{*}" if found[0] == "*" else found[0] * 2, name)


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """Pairs of a kind (`text`, `star` or `field`) and its content."""
    for index, token in enumerate(_TOKEN.split(text)):
        if index % 2 == 0 or token in _ESCAPES:
            yield "text", _ESCAPES[token] if index % 2 else token
        elif token in "{}":
            raise RegraftError(f"{text}: a brace is not paired", "write it twice to mean the character itself")
        else:
            yield ("star", token) if token[0] == "*" else ("field", token[1:-1].strip())


class Pattern:
    def __init__(self, text: str, tables: Tables | None = None) -> None:
        self.text = text
        self.names: list[str] = []
        self.stars = 0
        self._words: dict[str, Mapping[str, str | int]] = {}
        self._parts: list[str] = []
        runs = [""]
        for kind, content in _tokens(text):
            if kind == "text":
                runs[-1] += content
                self._parts.append(re.escape(content))
            else:
                runs.append("")
                self._parts.append(self._star(content) if kind == "star" else self._field(content, tables or {}))
        if sum(".*" in part for part in self._parts) > MAX_WILDCARDS:
            raise RegraftError(f"{text}: more than {MAX_WILDCARDS} wildcards in one pattern")
        pieces = [part for part in self._parts if part]
        if any(a.endswith(_OPEN) and b.endswith(_OPEN) for a, b in itertools.pairwise(pieces)):
            raise RegraftError(f"{text}: nothing tells where one capture ends and the next begins", "try {n:int}")
        self.exact = len(runs) == 1
        self._lookup = len(runs) == 2 and bool(self._words)
        self.prefix, self.suffix = runs[0], "" if self.exact else runs[-1]
        self.middles = [run for run in runs[1:-1] if run]

    def match(self, name: str) -> Captures | None:
        if self.exact:
            return {} if name == self.prefix else None
        if self._lookup:  # A table may have thousands of words, which a regular expression would try one by one.
            ((key, words),) = self._words.items()
            word = name[len(self.prefix) : len(name) - len(self.suffix)]
            return {key: words[word]} if word in words and name == self.prefix + word + self.suffix else None
        if (found := self._regex.fullmatch(name)) is None:
            return None
        captures: Captures = found.groupdict()
        for key, words in self._words.items():
            captures[key] = words[captures[key]]
        return captures

    def advice(self, names: Iterable[str]) -> str:
        """What to try, if anything, for a pattern that matches none of these names."""
        tried = list(itertools.islice(names, 2000))
        if _REGULAR.search(self.text):
            return "a pattern is not a regular expression: write * for anything, and {n:int} for digits"
        if self.text and any(self.text in name for name in tried):
            return f"a pattern matches whole names: try '*{self.text}*'"
        return nearest(self.text, tried)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile("".join(self._parts), re.DOTALL)

    def _star(self, token: str) -> str:
        self.names.append(f"_{self.stars}")
        self.stars += 1
        return f"(?P<{self.names[-1]}>{'(?:.*/)?' if token.endswith('/') else '.*?'})"

    def _field(self, field: str, tables: Tables) -> str:
        name, _, kind = (part.strip() for part in field.partition(":"))
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
            raise RegraftError(
                f"{self.text}: {{{field}}} is not a capture",
                "a capture is a name, such as {n} or {n:int}, and not a word like `in`; arithmetic belongs in `to`",
            )
        if name in self.names:
            return f"(?P={name})"
        self.names.append(name)
        if kind in _KINDS:
            return f"(?P<{name}>{_KINDS[kind]})"
        if "|" in kind or "=" in kind:
            pairs = (choice.partition("=") for choice in kind.split("|"))
            self._words[name] = {word.strip(): (value if equals else word).strip() for word, equals, value in pairs}
        elif kind in tables:
            self._words[name] = tables[kind]
        else:
            hint = nearest(kind, ["int", *tables]) or "after the colon comes int, *, a|b, or the name of a table"
            raise RegraftError(f"{self.text}: there is no table named {kind}", hint)
        words = map(re.escape, sorted(self._words[name], key=len, reverse=True))
        return f"(?P<{name}>{'|'.join(words) if self._words[name] else _NOTHING})"


@dataclass(frozen=True)
class Template:
    parts: tuple[str | tuple[Expression, int], ...]  # text, or an expression and the width that it is padded to

    @classmethod
    def parse(cls, text: str, known: Collection[str], stars: int = 0) -> "Template":
        """`stars` is how many the pattern has. A template uses all of them or none."""
        parts: list[str | tuple[Expression, int]] = []
        used = 0
        for kind, content in _tokens(text):
            if kind == "text":
                parts.append(content)
            elif kind == "star":
                parts.append((Expression.parse(f"_{used}", [f"_{used}"]), 0))
                used += 1
            elif padded := re.fullmatch(r"(.*):0([1-9])", content, re.DOTALL):
                parts.append((Expression.parse(padded[1], known), int(padded[2])))
            else:
                parts.append((Expression.parse(content, known), 0))
        if used not in (0, stars):
            raise RegraftError(f"{text} has {counted(used, 'wildcard')}, and its pattern has {stars}")
        return cls(tuple(part for part in parts if part))

    def __call__(self, scope: Scope) -> str:
        return "".join([part if isinstance(part, str) else _spelt(*part, scope) for part in self.parts])


def _spelt(expression: Expression, width: int, scope: Scope) -> str:
    value = expression(scope)
    if isinstance(value, str) and not width:
        return value
    with within(f"`{expression.text}`"):
        if (whole := integer(value)) < 0:
            raise RegraftError(f"a name would hold the negative number {whole}")
    return str(whole).zfill(width)


class Index(Generic[T]):
    """Many patterns at once. A name is tried only on those whose rarest literal part it has: their two ends, or a run
    of text between two wildcards."""

    def __init__(self, items: Iterable[tuple[Pattern, T]]) -> None:
        self._items = list(items)
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._ends: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._middles: dict[str, list[int]] = defaultdict(list)
        end_uses = Counter((pattern.prefix, pattern.suffix) for pattern, _ in self._items)
        middle_uses = Counter(run for pattern, _ in self._items for run in pattern.middles)
        for order, (pattern, _) in enumerate(self._items):
            ends = pattern.prefix, pattern.suffix
            middle = min(pattern.middles, key=middle_uses.__getitem__, default="")
            if pattern.exact:
                self._exact[pattern.prefix].append(order)
            elif middle and end_uses[ends] > max(middle_uses[middle], _FEW_PATTERNS):
                self._middles[middle].append(order)
            else:
                self._ends[ends].append(order)
        self._end_lengths = {(len(prefix), len(suffix)) for prefix, suffix in self._ends}
        self._middle_lengths = {len(middle) for middle in self._middles}

    def find(self, name: str) -> list[tuple[T, Captures]]:
        """Every match, in the order in which the patterns were given."""
        orders = set(self._exact.get(name, ()))
        for head, tail in self._end_lengths:
            if head + tail <= len(name):
                orders.update(self._ends.get((name[:head], name[len(name) - tail :]), ()))
        for length in self._middle_lengths:
            for start in range(len(name) - length + 1):
                orders.update(self._middles.get(name[start : start + length], ()))
        tried = (self._items[order] for order in sorted(orders))
        return [(item, captures) for pattern, item in tried if (captures := pattern.match(name)) is not None]


def matching(patterns: Iterable[Pattern], names: Iterable[str]) -> list[str]:
    index = Index((pattern, None) for pattern in patterns)
    return [name for name in names if index.find(name)]
