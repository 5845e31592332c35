"""What a weight file holds besides its tensors: metadata, an object graph, the containers and values of a pickle.

Each format says how its own extras follow a port and what `diff` compares of them. A writer takes those of its format.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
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
    remade   whether a recipe or a target made the result, which may then be another model.
    """

    origins: Mapping[str, str | None]
    nesting: Mapping[str, Keys]
    dropped: Collection[str] = ()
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
        """Those that `--keep` and `--drop` choose among, as they do among tensors."""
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
