"""Parse a cfg as Darknet does.

All blanks are dropped, the first of two equal keys wins, and a number ends at its first stray character.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from regraft.core.errors import RegraftError

LARGEST = (1 << 31) - 1  # Darknet counts in C's int

_INTEGER = re.compile(r"[-+]?[0-9]{1,20}")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FULL_NAMES = {
    "avg": "avgpool",
    "conn": "connected",
    "conv": "convolutional",
    "deconv": "deconvolutional",
    "local_avg": "local_avgpool",
    "lrn": "normalization",
    "max": "maxpool",
    "network": "net",
    "silence": "empty",
    "soft": "softmax",
}


@dataclass
class Section:
    kind: str
    line: int
    options: Mapping[str, str]

    def text(self, key: str, default: str = "") -> str:
        return self.options.get(key, default)

    def integer(self, key: str, default: int = 0, least: int = -LARGEST) -> int:
        value = _integer(self.options[key]) if key in self.options else default
        if not least <= value <= LARGEST:
            raise RegraftError(f"{key}={self.text(key, str(value))} is not a number from {least} to {LARGEST:,}")
        return value

    def count(self, key: str, default: int = 1) -> int:
        return self.integer(key, default, least=1)

    def real(self, key: str, default: float) -> float:
        return _real(self.options[key]) if key in self.options else default

    def integers(self, key: str) -> list[int]:
        return [_integer(item) for item in self._items(key)]

    def reals(self, key: str) -> list[float]:
        return [_real(item) for item in self._items(key)]

    def _items(self, key: str) -> list[str]:
        return self.options[key].partition("#")[0].split(",") if key in self.options else []


def _integer(text: str) -> int:
    return int(found[0]) if (found := _INTEGER.match(text)) else 0


def _real(text: str) -> float:
    return float(found[0]) if (found := _REAL.match(text)) else 0.0


def parse(path: Path) -> list[Section]:
    """The first is [net]. Comments may be in any encoding."""
    sections: list[Section] = []
    options: dict[str, str] = {}
    for number, spaced in enumerate(path.read_text("utf-8-sig", "backslashreplace").split("\n"), 1):
        line = "".join(spaced.split())
        key, _, value = line.partition("=")
        if line.startswith("["):
            kind, options = line[1:].partition("]")[0], {}
            sections.append(Section(_FULL_NAMES.get(kind, kind), number, options))
        elif value and not line.startswith(("#", ";")):
            options.setdefault(key, value)
    if not sections or sections[0].kind != "net":
        raise RegraftError("its first section is not [net], so it is not a Darknet network, or not saved as UTF-8")
    if len(sections) == 1:
        raise RegraftError("it defines no layers")
    return sections


def parse_tree(path: Path) -> list[int]:
    """The parent of each class of a hierarchy, or -1."""
    if not path.is_file():
        raise RegraftError(f"its hierarchy of classes, {path.name}, is not beside the cfg", "copy it there")
    rows = (line.split() for line in path.read_text("utf-8-sig", "replace").splitlines())
    parents = [_integer(row[1]) if row[1:] else -1 for row in rows if row]
    if not all(-1 <= parent < child for child, parent in enumerate(parents)):
        raise RegraftError(f"{path.name} lists a class before its parent")
    return parents
