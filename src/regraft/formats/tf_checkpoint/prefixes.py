"""Find the checkpoint that a path means: its prefix, any of its files, the state file or the folder.

Paths are never patterns, so brackets are plain characters. The one exception is `-?????-of-00003`, which is what
TensorFlow itself calls the shards of a V1 checkpoint.
"""

import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from regraft.core.errors import RegraftError, some
from regraft.core.source import Probe
from regraft.wire.shards import check_part, stays_inside
from regraft.wire.sorted_table import is_table

STATE_FILE = "checkpoint"

_V2_FILE = re.compile(r"(.+)\.(index|data-\d{5}-of-\d{5})", re.S)
_V1_SHARD = re.compile(r"(.+)-(?:\d{5}|\?{5})-of-(\d{5})", re.S)
_STATE = re.compile(rb"""^(?:\xef\xbb\xbf)?[ \t]*model_checkpoint_path\s*:\s*(["'])((?:\\.|[^\\\n])*?)\1""", re.M)
_V1_START = rb"\x00\x00[\x80-\xff]{0,4}[\x01-\x7f]\x0a"  # The first record has an empty key, and lists the tensors.


@dataclass(frozen=True)
class Checkpoint:
    prefix: Path
    v1_files: tuple[Path, ...] = ()


def matches(probe: Probe) -> bool:
    path = probe.path
    if path.is_file():
        return bool(_V2_FILE.fullmatch(path.name)) or _is_state(probe) or _is_v1(probe)
    if path.is_dir() and not _index(path).is_file():
        if any((path / name).exists() for name in ("saved_model.pb", "saved_model.pbtxt")):
            return False
        return _is_state(Probe(path / STATE_FILE)) or bool(prefixes_in(path))
    return _exists(path)


def locate(path: Path) -> Checkpoint:
    if path.is_dir() and not _index(path).is_file():
        state = path / STATE_FILE
        path = _from_state(state) if _is_state(Probe(state)) else _only_one(path)
    elif not _V2_FILE.fullmatch(path.name) and _is_state(Probe(path)):
        path = _from_state(path)
    if _index(path).is_file():
        return Checkpoint(path)
    if found := _V2_FILE.fullmatch(path.name):
        return Checkpoint(path.with_name(found[1]))
    if found := _V1_SHARD.fullmatch(path.name):
        return _v1_shards(path.with_name(found[1]), int(found[2]))
    if path.is_file():
        return Checkpoint(path, (path,))
    counts = {int(found[2]) for found in map(_V1_SHARD.fullmatch, _beside(path)) if found and found[1] == path.name}
    if len(counts) > 1:
        patterns = (f"{path.name}-?????-of-{count:05}" for count in sorted(counts))
        raise RegraftError(f"{path}: several checkpoints have this prefix", *some(patterns), "name one of them")
    return _v1_shards(path, counts.pop()) if counts else Checkpoint(path)


def named_in_state(state: Path) -> str | None:
    found = _STATE.search(Probe(state).head)
    try:
        return os.fsdecode(codecs.escape_decode(found[2])[0]) if found else None
    except ValueError:
        raise RegraftError(f"{state}: model_checkpoint_path has a broken escape", "double each backslash") from None


def _index(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def _beside(path: Path) -> list[str]:
    return [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []


def _is_state(probe: Probe) -> bool:
    return b"\0" not in probe.head and _STATE.search(probe.head) is not None


def _is_v1(probe: Probe) -> bool:
    """Also one that has lost its footer. If its first block is compressed, only the name makes that certain enough."""
    snappy = rb"(?:.{2,8}?)?" if ".ckpt" in probe.path.name.lower() else b""
    return is_table(probe.path) or re.match(snappy + _V1_START, probe.head, re.S) is not None


def _prefix_of(name: str) -> str | None:
    found = _V2_FILE.fullmatch(name) or _V1_SHARD.fullmatch(name)
    return found[1] if found else None


def _exists(prefix: Path) -> bool:
    if prefix.is_file() or _index(prefix).is_file():
        return True
    pattern = _V1_SHARD.fullmatch(prefix.name) if "?" in prefix.name else None
    return (pattern[1] if pattern else prefix.name) in map(_prefix_of, _beside(prefix))


def prefixes_in(folder: Path) -> list[str]:
    files = (file for file in folder.iterdir() if not file.name.startswith("._"))  # macOS leaves those in archives.
    return sorted({_prefix_of(file.name) or file.name for file in files if ".data-0" in file.name or is_table(file)})


def _only_one(folder: Path) -> Path:
    prefixes = prefixes_in(folder)
    if len(prefixes) != 1:
        raise RegraftError(
            f"{folder}: the folder has {len(prefixes)} checkpoints, and no state file that says which is meant",
            *some(str(folder / prefix) for prefix in prefixes),
            "name one of them",
        )
    return folder / prefixes[0]


def _from_state(state: Path) -> Path:
    """The path may be another computer's. It is never followed out of the folder."""
    named, folder = named_in_state(state) or "", state.parent
    parts = PureWindowsPath(named).parts
    for candidate in (parts, parts[-1:]):
        if stays_inside("/".join(candidate)) and _exists(folder.joinpath(*candidate)):
            return folder.joinpath(*candidate)
    there = [str(folder / prefix) for prefix in prefixes_in(folder)]
    raise RegraftError(
        f"{state}: it names the checkpoint {named}, which is not in this folder",
        *(["name one that is:", *some(there)] if there else ["copy the checkpoint's files beside it"]),
    )


def _v1_shards(prefix: Path, count: int) -> Checkpoint:
    files = []
    for number in range(max(1, count)):
        files.append(Path(f"{prefix}-{number:05}-of-{count:05}"))
        check_part(files[-1], f"it is one of the checkpoint's {count} shards")
    return Checkpoint(prefix, tuple(files))
