"""Write safetensors, a chunk at a time.

The header keeps the tensors' order. Their values go widest type first, so that each is aligned in a memory map.
"""

import json
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from regraft.core import progress
from regraft.core.dtypes import DType, dtype_name
from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.weights import Weights
from regraft.formats.safetensors.types import CODES, MAX_HEADER_BYTES, METADATA
from regraft.wire.shards import INDEX_SUFFIX
from regraft.wire.writing import raw_bytes, write_all


def holds(dtype: DType) -> bool:
    return _code(dtype) is not None


def write(weights: Weights, stage: Stage, shard_size: int | None = None) -> list[str]:
    """With more than `shard_size` bytes, write shards and an index under Hugging Face's names. No tensor is split."""
    if METADATA in weights:
        raise RegraftError(f"safetensors keeps the name {METADATA} for itself", "give it another with --rename")
    groups = [dict(weights.items())] if shard_size is None else _groups(weights, shard_size)
    with progress.task("writing", weights.nbytes) as advance:
        if len(groups) == 1:
            _write_file(groups[0], stage.path(), advance)
        else:
            _write_shards(groups, stage, advance)
    return []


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


def _write_shards(groups: list[dict[str, Tensor]], stage: Stage, advance: progress.Advance) -> None:
    target = stage.target
    if target.exists():
        raise RegraftError(f"{target}: this file would be loaded in place of the new shards", "delete or rename it")
    index = stage.path(target.name + INDEX_SUFFIX)
    homes: dict[str, str] = {}
    for number, group in enumerate(groups, 1):
        file = f"{target.stem}-{number:05}-of-{len(groups):05}.safetensors"
        _write_file(group, stage.path(file), advance)
        homes |= dict.fromkeys(group, file)
    total = sum(tensor.nbytes for group in groups for tensor in group.values())
    index.write_bytes(json.dumps({"metadata": {"total_size": total}, "weight_map": homes}, indent=2).encode() + b"\n")


def _write_file(tensors: Mapping[str, Tensor], path: Path, advance: progress.Advance) -> None:
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header = _header(tensors, order)
    with path.open("wb", buffering=CHUNK_BYTES // 4) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        write_all(file.write, chain.from_iterable(raw_bytes(tensors[name], advance) for name in order))


def _header(tensors: Mapping[str, Tensor], order: list[str]) -> bytes:
    # transformers refuses a file that does not give its format.
    entries: dict[str, object] = {METADATA: {"format": "pt"}, **dict.fromkeys(tensors)}
    end = 0
    for name in order:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": _code(tensor.dtype), "shape": tensor.shape, "data_offsets": (start, end)}
    header = json.dumps(entries, ensure_ascii=False, check_circular=False, separators=(",", ":")).encode()
    if len(header) > MAX_HEADER_BYTES:
        raise RegraftError(f"{len(tensors):,} tensors are too many for one safetensors file", "use --shard-size")
    return header + b" " * (-len(header) % 8)
