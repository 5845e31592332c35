"""Write safetensors, a chunk at a time.

The header keeps the tensors' order. Their values go widest type first, so that each is aligned in a memory map.
"""

import json
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from regraft.core import progress
from regraft.core.dtypes import DType, dtype_name
from regraft.core.errors import RegraftError, some
from regraft.core.staging import Stage
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.weights import Weights
from regraft.formats.safetensors.metadata import DEFAULT, FORMAT, Metadata
from regraft.formats.safetensors.stale_files import PRODUCER, older_shards, remove_older_shards
from regraft.formats.safetensors.types import CODES, MAX_HEADER_BYTES, METADATA
from regraft.wire.shards import INDEX_SUFFIX
from regraft.wire.weight_files import raw_bytes, write_all


def holds(dtype: DType) -> bool:
    return _code(dtype) is not None


def write(
    weights: Weights, stage: Stage, shard_size: int | None = None, marks: Mapping[str, str] | None = None
) -> list[str]:
    """With more than `shard_size` bytes, write shards and an index under Hugging Face's names. No tensor is split.

    `marks` are added to the metadata.
    """
    if METADATA in weights:
        raise RegraftError(f"safetensors keeps the name {METADATA} for itself", "give it another with --rename")
    groups = [dict(weights.items())] if shard_size is None else _groups(weights, shard_size)
    own = weights.extras_of(Metadata, FORMAT) or Metadata(DEFAULT)
    metadata = Metadata({**own.entries, **(marks or {})}, own.index)
    with progress.task("writing", weights.nbytes) as advance:
        if len(groups) > 1:
            _write_shards(groups, metadata, stage, advance)
            return []
        remove_older_shards(stage)
        _write_file(groups[0], metadata, stage.path(), advance)
    unheld = ", ".join(some(own.index or (), 5))
    return [f"left out, since a single file has no index: the index's metadata ({unheld})"] if unheld else []


def _code(dtype: DType) -> str | None:
    return CODES.get(dtype_name(dtype))


def _groups(weights: Weights, shard_size: int) -> list[dict[str, Tensor]]:
    groups: list[dict[str, Tensor]] = [{}]
    filled = 0
    for name, tensor in weights.items():
        if groups[-1] and filled + tensor.nbytes > shard_size:
            groups.append({})
            filled = 0
        groups[-1][name] = tensor
        filled += tensor.nbytes
    return groups


def _write_shards(groups: list[dict[str, Tensor]], metadata: Metadata, stage: Stage, advance: progress.Advance) -> None:
    target, older = stage.target, older_shards(stage.target)
    index = stage.path(target.name + INDEX_SUFFIX)
    homes: dict[str, str] = {}
    for number, group in enumerate(groups, 1):
        file = f"{target.stem}-{number:05}-of-{len(groups):05}.safetensors"
        _write_file(group, metadata, stage.path(file, ours=lambda path: path.name in older), advance)
        homes |= dict.fromkeys(group, file)
    for stale in (target.name, *sorted(older - set(homes.values()))):
        stage.remove(stale)
    totals = {"total_size": sum(tensor.nbytes for group in groups for tensor in group.values())}
    document = {"metadata": {**totals, **(metadata.index or {})}, "weight_map": homes, **PRODUCER}
    index.write_bytes(json.dumps(document, indent=2).encode() + b"\n")


def _write_file(tensors: Mapping[str, Tensor], metadata: Metadata, path: Path, advance: progress.Advance) -> None:
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header = _header(tensors, order, metadata)
    with path.open("wb", buffering=CHUNK_BYTES // 4) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        write_all(file.write, chain.from_iterable(raw_bytes(tensors[name], advance) for name in order))


def _header(tensors: Mapping[str, Tensor], order: list[str], metadata: Metadata) -> bytes:
    entries: dict[str, object] = {METADATA: dict(metadata.entries)} if metadata.entries else {}
    entries |= dict.fromkeys(tensors)
    end = 0
    for name in order:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": _code(tensor.dtype), "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(entries, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    header = text.encode(errors="backslashreplace")
    if len(header) > MAX_HEADER_BYTES:
        raise RegraftError(f"{len(tensors):,} tensors are too many for one safetensors file", "use --shard-size")
    return header + b" " * (-len(header) % 8)
