"""Write weights in any format that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import formats
from regraft.core.dtypes import dtype_name
from regraft.core.errors import RegraftError, some
from regraft.core.staging import staged
from regraft.core.weights import Weights


@dataclass(frozen=True)
class WrittenWeights:
    files: list[Path]
    tensors: int
    notes: list[str]


def write_weights(
    weights: Weights, target: Path, to: str, inputs: Sequence[Path], dry_run: bool = False, **options: Any
) -> WrittenWeights:
    notes = [f"{name} is the source file's own bookkeeping, and is left out" for name in sorted(weights.bookkeeping)]
    weights = weights.replace({name: tensor for name, tensor in weights.items() if name not in weights.bookkeeping})
    if not weights:
        raise RegraftError(f"{inputs[0]}: there are no weights to write")
    if "shard_size" in options and to != "safetensors":
        raise RegraftError(f"--shard-size is for safetensors, so it does not apply to {to}")
    writer = formats.writer(to)
    unfit = {dtype for dtype in {tensor.dtype for tensor in weights.values()} if not writer.holds(dtype)}
    if unfit:
        raise RegraftError(
            f"{target}: {to} cannot hold these tensors",
            *some(f"{name} ({dtype_name(tensor.dtype)})" for name, tensor in weights.items() if tensor.dtype in unfit),
            "leave them out with --drop NAME, cast floats with --dtype, or choose another format",
        )
    if dry_run:
        return WrittenWeights([], len(weights), notes)
    with staged(target, inputs) as stage:
        notes += writer.write(weights, stage, **options) or []
    return WrittenWeights(stage.files, len(weights), notes)
