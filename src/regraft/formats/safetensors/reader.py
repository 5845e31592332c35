"""Read a safetensors file, or the shards that an index names.

As in the reference library, the tensors must fill the file exactly, with no gap and no overlap. With no checksums,
that is the only evidence of damage.
"""

import json
import math
import re
from functools import cache
from pathlib import Path
from typing import Any

from regraft.core.dtypes import dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.text import escaped, shape_text
from regraft.core.weights import Weights
from regraft.formats.safetensors.metadata import FORMAT, Metadata
from regraft.formats.safetensors.types import MAX_HEADER_BYTES, METADATA, NAMES, PACKED
from regraft.wire import shards
from regraft.wire.stored import InFile, checked_shape, located, packed, unreadable


def matches(probe: Probe) -> bool:
    if not probe.head:
        return _meant(probe.path) is not None
    if shards.is_index(probe):
        return b'.safetensors"' in probe.head.lower() or not re.search(rb'\.(bin|h5)"', probe.head)
    has_header = re.match(rb'\s*\{\s*["}]', probe.head[8:]) is not None
    return has_header and (probe.head[7] == 0 or probe.suffix == ".safetensors")


def read(path: Path, selection: Selection) -> Source:
    path = _meant(path) or path
    if shards.is_index(Probe(path)):
        return _source(*_read_shards(path))
    weights, entries = _read_file(path)
    return _source((path,), weights, Metadata(entries), shards.lone_shard_notes(path))


def _source(files: tuple[Path, ...], weights: Weights, metadata: Metadata, notes: tuple[str, ...] = ()) -> Source:
    facts = {escaped(f"metadata {key}"): escaped(text[:200]) for key, text in metadata.entries.items()}
    return Source(FORMAT, files, weights.with_extras(metadata), facts=facts, notes=notes)


def _read_shards(index: Path) -> tuple[tuple[Path, ...], Weights, Metadata]:
    read_shard = cache(_read_file)
    files, weights = shards.read_sharded(index, lambda shard: read_shard(shard)[0])
    entries = [(file.name, read_shard(file)[1]) for file in files[1:]]
    return files, weights, Metadata.of_shards(entries, json.loads(index.read_bytes()).get("metadata"))


def _meant(path: Path) -> Path | None:
    """The model in a folder, or the index that stands for a file that was written as shards."""
    if path.is_dir():
        found = list(path.glob(f"[!.]*.safetensors{shards.INDEX_SUFFIX}")) or list(path.glob("[!.]*.safetensors"))
        if len(found) != 1:
            return None
        whole = found[0].with_name(found[0].name.removesuffix(shards.INDEX_SUFFIX))
        return whole if whole.is_file() else found[0]  # As in transformers, one file goes before its shards.
    index = Path(f"{path}{shards.INDEX_SUFFIX}")
    return index if not path.exists() and index.is_file() and matches(Probe(index)) else None


def _read_file(path: Path) -> tuple[Weights, dict[str, str]]:
    header, data = _header(path)
    metadata = header.pop(METADATA, None)
    tensors, ranges = {}, []
    for name, entry in header.items():
        try:
            tensors[name] = _tensor(entry, data, name)
        except RegraftError as error:
            raise error.within(f"{path}: {name}") from None
        start, end = entry["data_offsets"]
        ranges.append((start, end, name))
    reached = 0
    for start, end, name in sorted(ranges):
        if start != reached:
            raise RegraftError(f"{path}: the header is damaged: {name} overlaps a tensor, or follows a gap", AGAIN)
        reached = end
    if reached != data.size:
        raise RegraftError(f"{path}: {data.size - reached:,} bytes follow the header's last tensor", AGAIN)
    entries = metadata if isinstance(metadata, dict) else {}
    return Weights(tensors), {key: text if isinstance(text, str) else json.dumps(text) for key, text in entries.items()}


def _header(path: Path) -> tuple[dict[str, Any], InFile]:
    room = path.stat().st_size - 8
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(room, MAX_HEADER_BYTES):
            limit = f"the file has {room + 8:,}" if length > room else f"the limit is {MAX_HEADER_BYTES:,}"
            raise RegraftError(f"{path}: the header claims {length:,} bytes, and {limit}", AGAIN)
        try:
            header = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
            "".join(header.keys()).encode()  # JSON can spell half of a surrogate pair, which no file can hold.
        except (ValueError, RecursionError, AttributeError) as error:
            raise RegraftError(f"{path}: the header is damaged: {error}", AGAIN) from None
    return header, InFile(path, 8 + length, room - length)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise ValueError(f"it has {next(key for key, value in pairs if found.pop(key, pairs) is pairs)} twice")
    return found


def _tensor(entry: Any, data: InFile, name: str) -> Tensor:
    match entry:
        case {"dtype": str(code), "shape": sizes, "data_offsets": [int(start), int(end)]} if start >= 0:
            shape = checked_shape(sizes)
        case _:
            raise RegraftError("its entry in the header is damaged", AGAIN)
    if code not in NAMES and code not in PACKED:
        raise RegraftError(f"its type {code} is unknown")
    dtype = dtype_named(NAMES.get(code) or PACKED[code][0])
    bits = PACKED[code][1] if code in PACKED else 8 * dtype.itemsize
    if math.prod(shape) * bits != 8 * (end - start):
        raise RegraftError(f"the header gives {end - start:,} bytes to {code} of shape {shape_text(shape)}", AGAIN)
    if code in PACKED:
        return located(unreadable(shape, dtype, f"the packed type {code} is not supported"), f"{data.path}: {name}")
    return packed(data, start, shape, dtype)
