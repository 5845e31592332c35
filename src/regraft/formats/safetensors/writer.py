"""Write safetensors, as one file or as shards."""

import json

from regraft.core import progress
from regraft.core.dtypes import DType, dtype_name
from regraft.core.errors import some
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.wire.safetensors.metadata import DEFAULT, FORMAT, Metadata
from regraft.wire.safetensors.single_file import CODES, write_file, write_unsharded
from regraft.wire.safetensors.stale_files import PRODUCER, older_shards
from regraft.wire.shards import INDEX_SUFFIX


def holds(dtype: DType) -> bool:
    return dtype_name(dtype) in CODES


def write(weights: Weights, stage: Stage, shard_size: int | None = None) -> list[str]:
    """With more than `shard_size` bytes, write shards and an index under Hugging Face's names. No tensor is split."""
    metadata = weights.extras_of(Metadata, FORMAT) or Metadata(DEFAULT)
    if shard_size is not None and len(groups := _groups(weights, shard_size)) > 1:
        with progress.task("writing", weights.nbytes) as advance:
            _write_shards(groups, metadata, stage, advance)
        return []
    write_unsharded(weights, metadata.entries, stage)
    unheld = ", ".join(some(metadata.index or (), 5))
    return [f"left out, since a single file has no index: the index's metadata ({unheld})"] if unheld else []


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
        write_file(group, metadata.entries, stage.path(file, ours=lambda path: path.name in older), advance)
        homes |= dict.fromkeys(group, file)
    for stale in (target.name, *sorted(older - set(homes.values()))):
        stage.remove(stale)
    totals = {"total_size": sum(tensor.nbytes for group in groups for tensor in group.values())}
    document = {"metadata": {**totals, **(metadata.index or {})}, "weight_map": homes, **PRODUCER}
    index.write_bytes(json.dumps(document, indent=2).encode() + b"\n")
