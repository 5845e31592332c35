"""What a weight file holds besides its tensors: metadata, an object graph, the containers and values of a pickle.

Each format says how its own extras follow a port and what `diff` compares of them. A writer takes those of its format.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

Keys = tuple[str | int, ...]
Sections = Mapping[str, Mapping[str, str]]

_SHOWN = 80


@dataclass(frozen=True)
class Changes:
    """What a port did to the tensors.

    origins  for each tensor of the result, the name of the source's that it was made from, or None.
    nesting  the keys that lead to each tensor of the result.
    dropped  the names that the user asked to leave out.
    renamed  the new names of those of `Extras.names` that the user renamed.
    remade   whether a recipe or a target made the result, which may then be another model.
    """

    origins: Mapping[str, str | None]
    nesting: Mapping[str, Keys]
    dropped: Collection[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    remade: bool = False


class Extras:
    @property
    def format(self) -> str:
        """The format, as `--to` spells it, whose writer keeps these. Empty if there is none."""
        return ""

    @property
    def summary(self) -> str:
        """What to call them in a note if they are left out. Empty if nobody would miss them."""
        return ""

    @property
    def names(self) -> Collection[str]:
        """Those that `--keep`, `--drop` and `--rename` act on, as they do on tensors."""
        return ()

    def sections(self) -> Sections:
        """For each kind of value, the values by name, as text that is equal only if they are."""
        return {}

    def written_sections(self) -> Sections:
        """Those of `sections` that a copy in the same format has."""
        return self.sections()

    def ported(self, changes: Changes, target: Self | None) -> Self | None:
        """The extras of the result, or None if these say nothing about it. `target` are those of the --like file."""
        return self


def renamed_keys(keys: Keys | None, old: str, new: str) -> Keys | None:
    """A tensor or a value stays in its inner dicts for as long as its new name still leads there."""
    if not keys or len(keys) < 2:
        return None
    separator = old[len(str(keys[0])) :][:1]
    steps = new.split(separator) if separator else []
    if len(steps) == len(keys) == len(old.split(separator)) and separator == "/":
        return tuple(key if str(key) == step else step for key, step in zip(keys, steps, strict=True))
    for depth in range(len(keys) - 1, 0, -1):
        lead = "".join(f"{key}{separator}" for key in keys[:depth])
        if new.startswith(lead):
            return (*keys[:depth], new[len(lead) :])
    return None


def digest(chunks: Iterable[bytes | memoryview]) -> str:
    running = hashlib.sha256()
    for chunk in chunks:
        running.update(chunk)
    return f"sha256 {running.hexdigest()[:32]}"


def brief(text: str) -> str:
    """A long text as its start and its digest."""
    if len(text) <= 2 * _SHOWN:
        return text
    return f"{text[:_SHOWN]}... ({digest([text.encode(errors='surrogatepass')])})"
