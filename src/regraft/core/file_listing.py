"""The files that `batch` has found, and the models that formats make of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

STAND_IN = "empty, a web page or a Git LFS pointer"


@dataclass(frozen=True)
class Listed:
    """A file. `folder` is None if the user named the file itself, and `format` if no format claims it.

    `holds_graphs` says whether files of that format can hold a graph, and `is_stand_in` whether this is a `STAND_IN`.
    """

    path: Path
    folder: Path | None
    format: str | None = None
    holds_graphs: bool = False
    is_stand_in: bool = False

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


@dataclass
class Listing:
    """The files that no format has taken yet. If the batch `writes_graphs`, weights alone are of no use to it."""

    files: list[Listed]
    writes_graphs: bool

    def take(self, wanted: Callable[[Listed], bool]) -> list[Listed]:
        taken = dict.fromkeys(filter(wanted, self.files))
        self.files = [file for file in self.files if file not in taken]
        return list(taken)


@dataclass(frozen=True)
class Group:
    """The `paths` of one model. Its output is called `stem`, and mirrors the place of `path`.

    `problem` says why it is bound to fail, as when its graph cannot be told.
    """

    path: Path
    paths: tuple[Path, ...]
    stem: str
    problem: str = ""


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


def doubt_between(graphs: Sequence[Path]) -> str:
    return f"it could belong to {' or '.join(path.name for path in graphs[:4])}: say which in a manifest"
