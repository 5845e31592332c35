"""Options may be given as Python values, or as they are typed on the command line. Both become Python values here."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from regraft.core.dtypes import STRING, Array
from regraft.core.errors import RegraftError
from regraft.core.request import Shape

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Several: TypeAlias = T | Iterable[T] | None
Numbers = float | Sequence[float] | Array | PathLike | None
Pairs = Mapping[str, Any] | Several[str]


def listed(given: object) -> tuple[object, ...]:
    """A repeatable option: nothing, one value, or many."""
    if given is None:
        return ()
    is_single = isinstance(given, str) or getattr(given, "ndim", 1) == 0
    return tuple(given) if isinstance(given, Iterable) and not is_single else (given,)


def several(given: Several[str]) -> tuple[str, ...]:
    return tuple(map(_text, listed(given)))


def _text(given: object) -> str:
    if not isinstance(given, str):
        raise RegraftError(f"a name is text, and {type(given).__name__} was given")
    return given


def path_of(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise RegraftError(f"a path is wanted here, and {type(given).__name__} was given")
    if "\0" in (text := os.fsdecode(given)):
        raise RegraftError(f"{text}: a path cannot hold a zero byte")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises if a name begins with ~ and is no user's)


def paths_of(given: Several[PathLike]) -> tuple[Path, ...]:
    return tuple(map(path_of, listed(given)))


def ends_in_slash(given: PathLike) -> bool:
    return isinstance(given, str) and given.endswith(("/", os.sep))


def output_file(given: PathLike) -> Path:
    if ends_in_slash(given):
        raise RegraftError(f"{given}: this output is a file, not a folder", "name a file in that folder")
    return path_of(given)


def pairs(given: Pairs, flag: str, form: str = "NAME=VALUE") -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {_text(name): value for name, value in given.items()}
    found: dict[str, Any] = {}
    for text in several(given):
        name, equals, value = text.partition("=")
        if not equals or not name:
            raise RegraftError(f"--{flag} {text}: write it as {form}")
        if name in found:
            raise RegraftError(f"--{flag} is given twice for {name}")
        found[name] = value
    return found


def renames_of(given: Pairs) -> dict[str, str]:
    names = pairs(given, "rename", "OLD=NEW")
    for old, new in names.items():
        if not isinstance(new, str) or not new:
            raise RegraftError(f"--rename {old}: the new name must be text, and not empty")
    return names


def dtype_text(given: DTypeLike | None) -> str | None:
    """The name of a type that is given as text, or as NumPy's or PyTorch's own object."""
    if given is None or isinstance(given, str):
        return given
    if str(given).startswith("torch."):
        return str(given).removeprefix("torch.")
    try:
        return np.dtype(given).name
    except (TypeError, ValueError):
        raise RegraftError(f'dtype takes a type such as "float16", and was given {type(given).__name__}') from None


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
        array = literal(value) if isinstance(value, str) else _array(value)
        if array is None:
            raise RegraftError(f"--pin {name}={value}: that is not a number, true, false or a list of them")
        pins[name] = array
    return pins


def _array(given: object) -> Array | None:
    try:
        array = np.asarray(given)
    except ValueError:  # lists of unequal lengths
        return None
    return array if array.dtype != STRING or all(isinstance(item, bytes | str) for item in array.flat) else None


def shapes_of(given: Pairs) -> dict[str, Shape | None]:
    """The key is empty for a shape given with no name. A name with None keeps the shape that the source declares."""
    if isinstance(given, tuple | list) and not any(isinstance(size, str) for size in given):
        return {"": _shape("", given)} if given else {}
    if isinstance(given, Mapping):
        return {_text(name): None if sizes is None else _shape(name, sizes) for name, sizes in given.items()}
    shapes: dict[str, Shape | None] = {}
    for text in several(given):
        name, _, sizes = text.rpartition("=")
        shape = _shape(name, sizes)
        if shapes.setdefault(name, shape) != shape:
            raise RegraftError(f"--shape is given twice for {name or 'the input'}")
    return shapes


def _shape(name: str, given: object) -> Shape:
    words = re.findall(r"[^\s,x()\[\]]+", given) if isinstance(given, str) else [str(size) for size in listed(given)]
    dynamic = ("?", "-1", "None")
    if not all(word in dynamic or re.fullmatch(r"[0-9]{1,12}", word) for word in words) or len(words) > 64:
        raise RegraftError(f"--shape {name}={given}: that is not a shape", "write it as NAME=?,224,224,3")
    return tuple(None if word in dynamic else int(word) for word in words)


def check_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise RegraftError(f"--seed {seed}: give 0 or more")


def byte_count(given: int | str, flag: str) -> int:
    """`500MB`, `2GiB` or a number of bytes."""
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", str(given).strip().lower())
    count = match and int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    if not count:
        raise RegraftError(f"--{flag} {given}: that is not a size", "write it as 500MB or 2GiB")
    return count
