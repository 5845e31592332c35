"""Sharded models: a JSON index whose `weight_map` gives each tensor's file, or, from Keras, each group's files."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from regraft.core import file_versions
from regraft.core.errors import AGAIN, RegraftError, some
from regraft.core.source import Probe
from regraft.core.weights import Weights

INDEX_SUFFIX = ".index.json"


def is_index(probe: Probe) -> bool:
    return re.match(rb'(\xef\xbb\xbf)?\s*\{.*?"weight_map"\s*:', probe.head, re.S) is not None


def stays_inside(name: str) -> bool:
    """Whether a path from a file stays in that file's folder, on any system. Symbolic links are the user's own."""
    path = PureWindowsPath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def check_part(path: Path, needed_for: str) -> None:
    """Refuse a file of a model that is missing, or that is a stand-in for it. From here on it must not change."""
    if not path.is_file():
        raise RegraftError(f"{path}: this file is missing", needed_for, "copy all of the model's files into one folder")
    file_versions.watch(file_versions.versions_of([path]))
    refuse_pointer(Probe(path))


def refuse_pointer(probe: Probe) -> None:
    if probe.head.startswith(b"version https://git-lfs"):
        summary = f"{probe.path}: this is a Git LFS pointer, not the file itself"
        raise RegraftError(summary, "run `git lfs pull` beside it")


def index_of(shard: Path) -> Path | None:
    """The index beside a file that has a shard's name."""
    name = re.sub(r"-\d{5}-of-\d{5,6}(\.\w+)$", rf"\1{INDEX_SUFFIX}", shard.name)
    name = re.sub(r"_\d{5}\.weights\.h5$", ".weights.json", name)
    return shard.parent / name if name != shard.name and (shard.parent / name).is_file() else None


def lone_shard_notes(path: Path) -> tuple[str, ...]:
    if found := re.search(r"-\d{5}-of-(\d{5,6})\.\w+$", path.name):
        note = f"{path.name} is one of {int(found[1])} shards: name the {INDEX_SUFFIX} file to read them all"
        return (note,) if int(found[1]) > 1 else ()
    index = index_of(path)
    return (f"{path.name} is a shard: name {index.name} to read them all",) if index else ()


def read_sharded(index: Path, read_shard: Callable[[Path], Weights]) -> tuple[tuple[Path, ...], Weights]:
    """The files, and their tensors. The index and the shards must agree."""
    homes = _weight_map(index)
    shards = _read_shards(index, homes.items(), read_shard)
    for name, file in homes.items():
        if name not in shards[file]:
            raise RegraftError(f"{index}: {name} is not in {file}", "the index and the shards are of different models")
    if strays := [f"{name} in {file}" for file, shard in shards.items() for name in shard if homes.get(name) != file]:
        raise RegraftError(f"{index}: the shards hold tensors that the index does not list in them", *some(strays))
    files = (index, *(index.parent / file for file in shards))
    return files, Weights({name: shards[file][name] for name, file in homes.items()})


def read_grouped(index: Path, read_shard: Callable[[Path], Weights]) -> tuple[tuple[Path, ...], Weights]:
    """The same, for an index that does not list the tensors themselves."""
    groups = {name: files if isinstance(files, list) else [files] for name, files in _weight_map(index).items()}
    shards = _read_shards(index, ((name, file) for name, files in groups.items() for file in files), read_shard)
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    if len(tensors) != sum(map(len, shards.values())):
        raise RegraftError(f"{index}: two shards hold a tensor of the same name", "they are of different models")
    return (index, *(index.parent / file for file in shards)), Weights(tensors)


def _read_shards(
    index: Path, homes: Iterable[tuple[str, Any]], read_shard: Callable[[Path], Weights]
) -> dict[str, Weights]:
    shards: dict[str, Weights] = {}
    for name, file in homes:
        if not isinstance(file, str):
            raise RegraftError(f"{index}: the weight_map does not map tensors to file names")
        if file in shards:
            continue
        if not stays_inside(file):
            raise RegraftError(f"{index}: the shard {file} of {name} lies outside the model's folder")
        check_part(index.parent / file, f"{index.name} says that it holds {name}")
        try:
            shards[file] = read_shard(index.parent / file)
        except RegraftError as error:
            raise (error if file in error.args[0] else error.within(index.parent / file)) from None
    return shards


def _weight_map(index: Path) -> dict[str, Any]:
    try:
        homes = json.loads(index.read_bytes())["weight_map"]
    except (ValueError, RecursionError, KeyError, TypeError) as error:
        raise RegraftError(f"{index}: the index is not valid JSON with a weight_map: {error}", AGAIN) from None
    if not isinstance(homes, dict):
        raise RegraftError(f"{index}: the weight_map does not map tensors to file names")
    return homes
