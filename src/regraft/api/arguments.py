"""Options may be given as Python values, or as they are typed on the command line. Both become Python values here."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Shape

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Several: TypeAlias = T | Iterable[T] | None
Numbers = float | Sequence[float] | Array | PathLike | None
Pairs = Mapping[str, Any] | Several[str]


@overload
def several(given: Several[str]) -> tuple[str, ...]: ...
@overload
def several(given: Several[PathLike]) -> tuple[PathLike, ...]: ...
def several(given: object) -> tuple[object, ...]:
    """A repeatable option: nothing, one value, or many."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def path_of(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise RegraftError(f"a path is wanted here, and {type(given).__name__} was given")
    return Path(given).expanduser()


def paths_of(given: Several[PathLike]) -> tuple[Path, ...]:
    return tuple(map(path_of, several(given)))


def pairs(given: Pairs, flag: str, form: str = "NAME=VALUE") -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    found: dict[str, Any] = {}
    for text in several(given):
        name, equals, value = text.partition("=")
        if not equals or not name:
            raise RegraftError(f"--{flag} {text}: write it as {form}")
        if name in found:
            raise RegraftError(f"--{flag} is given twice for {name}")
        found[name] = value
    return found


def literal(text: str) -> Array | None:
    """`0.5`, `true`, `1,2,3` or `[[1, 2], [3, 4]]`. None for anything else."""
    spelt = re.sub(r"(?<!\d)\.", "0.", re.sub(r"\.(?!\d)", ".0", text.strip().lower()))
    try:
        array = np.asarray(json.loads(f"[{spelt}]" if "," in spelt and not spelt.startswith("[") else spelt))
    except (ValueError, RecursionError):
        return None
    return array if array.dtype.kind in "biuf" else None


def pins_of(given: Pairs) -> dict[str, Array]:
    pins = {}
    for name, value in pairs(given, "pin").items():
        array = literal(value) if isinstance(value, str) else np.asarray(value)
        if array is None:
            raise RegraftError(f"--pin {name}={value}: that is not a number, true, false or a list of them")
        pins[name] = array
    return pins


def shapes_of(given: Pairs) -> dict[str, Shape | None]:
    """The key is empty for a shape given with no name. A name with None keeps the shape that the source declares."""
    if isinstance(given, tuple | list) and not any(isinstance(size, str) for size in given):
        return {"": _shape("", given)} if given else {}
    if not isinstance(given, Mapping):
        texts = [text.rpartition("=") for text in several(given)]
        given = {name: sizes for name, _, sizes in texts}
    return {name: None if sizes is None else _shape(name, sizes) for name, sizes in given.items()}


def _shape(name: str, given: str | Iterable[int | None]) -> Shape:
    words = re.findall(r"[^\s,x()\[\]]+", given) if isinstance(given, str) else [str(size) for size in given]
    dynamic = ("?", "-1", "None")
    if not all(word in dynamic or re.fullmatch(r"[0-9]{1,12}", word) for word in words) or len(words) > 64:
        raise RegraftError(f"--shape {name}={given}: that is not a shape", "write it as NAME=?,224,224,3")
    return tuple(None if word in dynamic else int(word) for word in words)


def check_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise RegraftError(f"--seed {seed}: give 0 or more")


def byte_count(given: int | str, flag: str) -> int:
    """`500MB`, `2GiB` or a number of bytes."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", str(given).strip().lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count:
        raise RegraftError(f"--{flag} {given}: that is not a size", "write it as 500MB or 2GiB")
    return count
