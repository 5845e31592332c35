"""Port weights, and write them in any format that holds them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from regraft import formats
from regraft.api.arguments import Several, byte_count, dtype_text, pairs, path_of, paths_of, renames_of, several
from regraft.api.conversion import Conversion, Options, format_of
from regraft.api.opened_model import ModelLike, Opened, models_of, open_model
from regraft.api.weight_readback import check_weights
from regraft.core.dtypes import dtype_name
from regraft.core.errors import RegraftError, some
from regraft.core.file_versions import versions_of, watch
from regraft.core.source import Source
from regraft.core.staging import staged
from regraft.core.weights import Weights
from regraft.formats.record import WeightWriter
from regraft.recipe.account import Account
from regraft.recipe.plan import Plan
from regraft.recipe.quantised import refuse_separation
from regraft.recipe.target_fit import fit, keep_unfilled
from regraft.recipe.ties import tie


@dataclass(frozen=True)
class Ported:
    """Weights that are ready to be written. `files` are all that they were made from, which no output may replace."""

    weights: Weights
    files: Sequence[Path]
    notes: Sequence[str]
    account: Account | None = None
    companions: Mapping[str, bytes] = field(default_factory=dict)  # other files to write beside them, by name


def open_like(given: Several[ModelLike]) -> Source | None:
    """The target of a port, if one is given."""
    if not (paths := models_of(given)):
        return None
    like = open_model(paths).source
    if not like.weights:
        raise RegraftError(f"--like {like.files[0]}: there are no weights in it")
    return like


def _open_named(label: str, paths: Several[ModelLike]) -> Source:
    if not label.isidentifier():
        raise RegraftError(f"--source {label}: a source's name is one word of letters, digits and underscores")
    return open_model(paths).source


def weight_format(target: Path, source: Source, like: Source | None) -> str:
    """An extension that formats share means that of the port's target, or of a source that has the extension too."""
    suffix, record = target.suffix.lower(), formats.record_of(like or source)
    if record.writer and suffix in record.writer.suffixes and (like or suffix in source.files[0].name.lower()):
        return record.name
    return format_of(target)


def start_plan(opened: Opened, like: Source | None, options: Options) -> Plan:
    from regraft.recipe import flags

    plan = Plan(opened.source.weights, like.weights if like else None)
    flags.select(plan, several(options.keep), several(options.drop))
    return plan


def port_weights(opened: Opened, like: Source | None, options: Options) -> Ported:
    """Plan the port, and read no value."""
    from regraft.recipe import lookup

    settings = pairs(options.set, "set", "KEY=VALUE")
    plan = start_plan(opened, like, options)
    others = pairs(options.source, "source", "NAME=PATH")
    if options.recipe is not None:
        watch(versions_of([path_of(options.recipe)]))
        for label, paths in others.items():
            plan.add_source(label, _open_named(label, paths))
        lookup.use(options.recipe, opened.source, plan, settings, options.seed)
    elif others:
        raise RegraftError("--source gives a recipe another model, and there is no --recipe")
    elif settings:
        raise RegraftError("--set changes a recipe's settings, and there is no --recipe")
    else:
        for name in plan.left_over():
            plan.copy(name)
    return finish_plan(plan, opened, like, options)


def finish_plan(plan: Plan, opened: Opened, like: Source | None, options: Options) -> Ported:
    from regraft.recipe import flags, lookup

    flags.rename(plan, renames_of(options.rename))
    if (dtype := dtype_text(options.dtype)) is not None:
        keep_unfilled(plan)
        flags.cast(plan, dtype)
    fit(plan)
    refuse_separation(plan)
    if plan.sound:
        tie(plan)
    weights = plan.finish(str(options.recipe or ""))
    notes = [*opened.source.notes, *plan.notes]
    wanted = {plan.renamed_values.get(name, name) for name in set(plan.source.value_names) - plan.dropped_values}
    if lost := sorted(wanted - set(weights.value_names)):
        notes.append(
            f"these values of the source are not tensors, and are left out of the result: {', '.join(some(lost, 5))}"
        )
    recipe = None if options.recipe is None else lookup.file_of(options.recipe)
    others = [file for other in (like, *plan.others.values()) if other for file in other.files]
    return Ported(weights, (*opened.files, *others, *paths_of(recipe)), notes, Account.of(plan))


def write_weights(ported: Ported, target: Path, to: str, options: Options) -> Conversion:
    writer = formats.weight_writer(to)
    shard_size = _shard_size(options, to, writer)
    weights = ported.weights.without_bookkeeping()
    unheld = [extras.summary for extras in weights.extras if extras.format != to and extras.summary]
    notes = [*ported.notes, *(f"left out, since {to} has no place for it: {what}" for what in unheld)]
    if not weights:
        raise RegraftError(f"{ported.files[0]}: there are no weights to write")
    refuse_unheld_dtypes(weights, target, to, writer)
    if options.dry_run:
        return Conversion(to, [], len(weights), {}, {}, notes, ported.account)
    with ExitStack() as stack:
        stages = [stage := stack.enter_context(staged(target, ported.files))]
        if shard_size and writer.write_shards:
            notes += writer.write_shards(weights, stage, shard_size)
        else:
            notes += writer.write(weights, stage)
        for name, content in ported.companions.items():
            if "/" in name:  # a stage holds the files of one folder
                stages.append(stack.enter_context(staged(target.parent / name, ported.files)))
                stages[-1].path().write_bytes(content)
            else:
                stage.path(name).write_bytes(content)
        if options.verify:
            notes.append(check_weights(weights, to, stage))
    files = [file for each in stages for file in each.files]
    return Conversion(to, files, len(weights), {}, {}, notes, ported.account)


def _shard_size(options: Options, to: str, writer: WeightWriter) -> int | None:
    if options.shard_size is None:
        return None
    if writer.write_shards is None:
        able = [name for name, other in formats.writers() if isinstance(other, WeightWriter) and other.write_shards]
        raise RegraftError(f"--shard-size is for {' and '.join(able)}, so it does not apply to {to}")
    return byte_count(options.shard_size, "shard-size")


def refuse_unheld_dtypes(weights: Weights, target: Path, to: str, writer: WeightWriter) -> None:
    if unfit := {dtype for dtype in {tensor.dtype for tensor in weights.values()} if not writer.holds(dtype)}:
        raise RegraftError(
            f"{target}: {to} cannot hold these tensors",
            *some(f"{name} ({dtype_name(tensor.dtype)})" for name, tensor in weights.items() if tensor.dtype in unfit),
            "leave them out with --drop NAME, cast floats with --dtype, or choose another format",
        )
