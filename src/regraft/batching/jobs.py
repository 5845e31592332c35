"""What a batch is made of, and where each model's output goes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal


@dataclass(frozen=True)
class Found:
    """A model. `name` is its place in the output tree, with no extension; `full_name` is used if two share that.

    `problem` says why it is bound to fail, as when its graph cannot be told.
    """

    paths: tuple[Path, ...]
    name: PurePath
    full_name: PurePath
    options: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""


@dataclass(frozen=True)
class Job:
    """The arguments of one conversion. They are all JSON values, and paths are absolute.

    `output` ends in a slash if it is a hub folder.
    """

    paths: list[str]
    output: str
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    """`message` holds a failure's lines, or a conversion's notes.

    `read` has every file that the result depends on, with its stamp from when it was read.
    """

    status: Literal["converted", "unchanged", "failed"]
    message: Sequence[str] = ()
    written: Sequence[str] = ()
    read: Mapping[str, list[int] | None] = field(default_factory=dict)
    seconds: float = 0.0


def distinct_names(models: Sequence[Found]) -> list[PurePath]:
    """Names that differ even on a file system that ignores case."""
    uses = Counter(str(model.name).casefold() for model in models)
    taken = {name for name, count in uses.items() if count == 1}
    names = []
    for model in models:
        name, copy = model.name, 1
        if uses[str(name).casefold()] > 1:
            name = model.full_name
            while str(name).casefold() in taken:
                copy += 1
                name = model.full_name.with_name(f"{model.full_name.name}-{copy}")
            taken.add(str(name).casefold())
        names.append(name)
    return names
