"""Port weights, and write them in any format that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from regraft import formats
from regraft.api.arguments import Pairs, PathLike, Several, byte_count, pairs, paths_of, several
from regraft.api.weight_readback import check_weights
from regraft.core.dtypes import dtype_name
from regraft.core.errors import RegraftError, some
from regraft.core.source import Selection, Source
from regraft.core.staging import staged
from regraft.core.weights import Weights
from regraft.recipe.account import Account
from regraft.recipe.plan import Plan
from regraft.recipe.quantised import refuse_separation
from regraft.recipe.target_fit import fit, keep_unfilled
from regraft.recipe.ties import tie


@dataclass(frozen=True)
class Porting:
    """The options that change weights, under the names of their flags."""

    recipe: PathLike | None = None
    set: dict[str, Any] = field(default_factory=dict)
    like: tuple[Path, ...] = ()
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    dtype: str | None = None

    @classmethod
    def of(
        cls,
        recipe: PathLike | None,
        settings: Pairs,
        like: Several[PathLike],
        keep: Several[str],
        drop: Several[str],
        rename: Pairs,
        dtype: Any,
    ) -> "Porting":
        return cls(
            recipe,
            pairs(settings, "set", "KEY=VALUE"),
            paths_of(like),
            several(keep),
            several(drop),
            pairs(rename, "rename", "OLD=NEW"),
            dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name,
        )


@dataclass(frozen=True)
class WrittenWeights:
    files: list[Path]
    tensors: int
    notes: list[str]


def open_like(paths: Sequence[Path], inputs: list[Path]) -> Source:
    """The target of a port. Its files join `inputs`, so that none is overwritten."""
    target = formats.open_model(paths, Selection())
    if not target.weights:
        raise RegraftError(f"--like {paths[0]}: there are no weights in it")
    inputs += target.files
    return target


def port_weights(
    source: Source, options: Porting, seed: int | None, inputs: list[Path], notes: list[str]
) -> tuple[Weights, Account]:
    """Plan the port, and read no value. The files that it needs join `inputs`, and its warnings join `notes`."""
    from regraft.recipe import flags, lookup

    plan = Plan(source.weights, open_like(options.like, inputs).weights if options.like else None)
    flags.select(plan, options.keep, options.drop)
    if options.recipe is not None:
        inputs += paths_of(lookup.file_of(options.recipe))
        lookup.use(options.recipe, source, plan, options.set, seed)
    elif options.set:
        raise RegraftError("--set changes a recipe's settings, and there is no --recipe")
    else:
        for name in plan.left_over():
            plan.copy(name)
    flags.rename(plan, options.rename)
    if options.dtype is not None:
        keep_unfilled(plan)
        flags.cast(plan, options.dtype)
    return settle(plan, str(options.recipe or ""), notes)


def settle(plan: Plan, place: str, notes: list[str]) -> tuple[Weights, Account]:
    fit(plan)
    refuse_separation(plan)
    if plan.sound:
        tie(plan)
    weights = plan.finish(place)
    notes += plan.notes
    wanted = {plan.renamed_values.get(name, name) for name in set(plan.source.value_names) - plan.dropped_values}
    if lost := sorted(wanted - set(weights.value_names)):
        notes.append(f"the result has no place for the values that lay around the tensors: {', '.join(some(lost, 5))}")
    return weights, Account.of(plan)


def write_weights(
    weights: Weights,
    target: Path,
    to: str,
    inputs: Sequence[Path],
    dry_run: bool = False,
    verify: bool = False,
    shard_size: int | str | None = None,
    **options: Any,
) -> WrittenWeights:
    if shard_size is not None:
        options["shard_size"] = byte_count(shard_size, "shard-size")
    unheld = [extras.summary for extras in weights.extras if extras.format != to]
    notes = [f"left out, since {to} has no place for it: {what}" for what in unheld if what]
    weights = weights.replace({name: tensor for name, tensor in weights.items() if name not in weights.bookkeeping})
    if not weights:
        raise RegraftError(f"{inputs[0]}: there are no weights to write")
    if shard_size is not None and to != "safetensors":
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
        if verify:
            notes.append(check_weights(weights, to, stage))
    return WrittenWeights(stage.files, len(weights), notes)
