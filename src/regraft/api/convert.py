"""`regraft convert`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from regraft import formats
from regraft.api.arguments import Pairs, PathLike, Several, check_seed, paths_of, several, shapes_of
from regraft.api.feeds import Numbers, preprocessing_of
from regraft.api.graph_conversion import write_graph
from regraft.api.graph_readback import Verified
from regraft.api.opened_model import Loading, open_model
from regraft.api.weight_conversion import Porting, port_weights, write_weights
from regraft.core.errors import RegraftError, check_choice, refusing_os_errors
from regraft.core.file_versions import watching
from regraft.core.request import TensorSpec
from regraft.core.result import Result
from regraft.core.source import Selection, Source
from regraft.core.staging import check_output
from regraft.graph import export as exports
from regraft.recipe.account import Account

SUFFIXES = {
    ".onnx": "onnx",
    ".fb": "samediff",
    ".py": "torch-source",
    ".pt": "torch",
    ".pth": "torch",
    ".safetensors": "safetensors",
    ".npz": "npz",
    ".npy": "npy",
    ".ckpt": "tf-checkpoint",
}


@dataclass(frozen=True)
class Conversion(Result):
    """`inputs` and `outputs` are those of a written graph. With `dry_run`, `files` is empty.

    `account` says what became of each tensor. Weights have one when they were ported, and in a dry run.
    `state` gives, for each input that the model keeps between calls, the output to feed there in the next call.
    `verified` is what `verify=True` measured for a graph.
    """

    format: str
    files: list[Path]
    tensors: int
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    notes: list[str]
    account: Account | None = None
    state: dict[str, str] = field(default_factory=dict)
    verified: Verified | None = None


@refusing_os_errors()
@watching()
def convert(
    *paths: PathLike,
    output: PathLike,
    to: str | None = None,
    recipe: PathLike | None = None,
    set: Pairs = None,
    like: Several[PathLike] = None,
    keep: Several[str] = None,
    drop: Several[str] = None,
    rename: Pairs = None,
    dtype: object = None,
    seed: int | None = None,
    fetch: Several[str] = None,
    shape: Pairs = None,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    shard_size: int | str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    **loading: Unpack[Loading],
) -> Conversion:
    """Write a model's graph or its weights in another format."""
    check_verifiable(verify, dry_run)
    check_seed(seed)
    if seed is not None and recipe is None:
        raise RegraftError("--seed is for a recipe's random values, and no --recipe is given")
    (target,) = paths_of(output)
    opened = open_model(paths, **loading)
    check_output(target, opened.files)
    to = format_of(target, to, opened.source, paths_of(like))
    inputs, notes = list(opened.files), list(opened.source.notes)
    porting = Porting.of(recipe, set, like, keep, drop, rename, dtype)
    if to in exports.WRITERS:
        _refuse_unused(to, "weights", shard_size=shard_size, **vars(porting))
        steps = preprocessing_of(mean, scale, bgr, inputs)
        written = write_graph(opened, target, to, inputs, shapes_of(shape), several(fetch), steps, dry_run, verify)
        notes += written.notes
        ports = written.inputs, written.outputs
        return Conversion(to, written.files, written.tensors, *ports, notes, None, written.state, written.verified)
    _refuse_unused(to, "a graph", fetch=several(fetch), shape=shapes_of(shape), mean=mean, scale=scale, bgr=bgr)
    weights, account = opened.source.weights, None
    if porting != Porting() or dry_run:
        weights, account = port_weights(opened.source, porting, seed, inputs, notes)
    saved = write_weights(weights, target, to, inputs, dry_run, verify, shard_size)
    return Conversion(to, saved.files, saved.tensors, {}, {}, notes + saved.notes, account)


def check_verifiable(verify: bool, dry_run: bool) -> None:
    if verify and dry_run:
        raise RegraftError("--verify reads back what was written, and --dry-run writes nothing")


def format_of(target: Path, to: str | None, source: Source | None = None, like: Sequence[Path] = ()) -> str:
    """Lightning calls its files `.ckpt` too, so such an output takes the format of its target or of such a source."""
    if to is None and target.suffix.lower() == ".ckpt":
        model = formats.open_model(like, Selection()) if like else source
        if model and model.format == "torch" and (like or ".ckpt" in model.files[0].name.lower()):
            return model.format
    known = [*exports.WRITERS, *formats.WRITERS]
    if to is None and target.suffix.lower() not in SUFFIXES:
        raise RegraftError(
            f"{target}: its extension does not tell a format",
            f"use one of: {', '.join(SUFFIXES)}",
            f"or add --to, with one of: {', '.join(known)}",
        )
    check_choice("to", to, known)
    return to or SUFFIXES[target.suffix.lower()]


def _refuse_unused(to: str, needed: str, **options: Any) -> None:
    """A flag that would do nothing is a mistake."""
    for name, value in options.items():
        if value is not None and value is not False and not (isinstance(value, tuple | dict) and not value):
            raise RegraftError(f"--{name.replace('_', '-')} is for writing {needed}, so it does not apply to {to}")
