"""Read a safetensors file, or the shards that an index names."""

import json
import re
from functools import cache
from pathlib import Path

from regraft.core.source import Probe, Selection, Source
from regraft.core.text import escaped
from regraft.wire import shards
from regraft.wire.safetensors.metadata import FORMAT, Metadata
from regraft.wire.safetensors.single_file import read_file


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
        read_shard = cache(read_file)
        files, weights = shards.read_sharded(path, lambda shard: read_shard(shard)[0])
        per_shard = [(file.name, read_shard(file)[1]) for file in files[1:]]
        metadata = Metadata.of_shards(per_shard, json.loads(path.read_bytes()).get("metadata"))
    else:
        weights, entries = read_file(path)
        files, metadata = (path,), Metadata(entries)
    facts = {escaped(f"metadata {key}"): escaped(text[:200]) for key, text in metadata.entries.items()}
    return Source(FORMAT, files, weights.with_extras(metadata), facts=facts, notes=shards.lone_shard_notes(path))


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
