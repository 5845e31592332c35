"""What is asked of a conversion, and what comes of it. Graphs and weights share both."""

from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import DTypeLike

from regraft import formats
from regraft.api.arguments import Numbers, Pairs, PathLike, Several, check_seed
from regraft.api.opened_model import ModelLike
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.result import NOT_IN_JSON, Result
from regraft.core.summary import Summary
from regraft.core.text import counted, shape_text
from regraft.recipe.account import Account

PORTING = ("recipe", "source", "set", "like", "keep", "drop", "rename", "dtype")  # the options that change weights
FOR_BOTH = ("rename", "dtype")  # those of them that have a meaning for a graph too


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `regraft.convert`, as the user gave them."""

    to: str | None = None
    recipe: PathLike | None = None
    source: Pairs = None
    set: Pairs = None
    like: Several[ModelLike] = None
    keep: Several[str] = None
    drop: Several[str] = None
    rename: Pairs = None
    dtype: DTypeLike | None = None
    seed: int | None = None
    fetch: Several[str] = None
    shape: Pairs = None
    mean: Numbers = None
    scale: Numbers = None
    bgr: bool = False
    opset: int | None = None
    layout: str | None = None
    fold: bool = False
    shard_size: int | str | None = None
    dry_run: bool = False
    verify: bool = False

    def __post_init__(self) -> None:
        if self.verify and self.dry_run:
            raise RegraftError("--verify reads back what was written, and --dry-run writes nothing")
        check_seed(self.seed)
        if self.seed is not None and self.recipe is None:
            raise RegraftError("--seed is for a recipe's random values, and no --recipe is given")

    def is_given(self, name: str) -> bool:
        value = getattr(self, name)
        return bool(value) if isinstance(value, bool | tuple | list | dict) else value is not None

    def refuse_unused(self, to: str, purpose: str, *names: str) -> None:
        """A flag that would do nothing is a mistake."""
        for name in filter(self.is_given, names):
            raise RegraftError(f"--{name.replace('_', '-')} is for writing {purpose}, so it does not apply to {to}")


@dataclass(frozen=True)
class Verified:
    """The outputs agreed on each input in `tried`. `error` is their largest on the first, and over calls with state."""

    error: float
    tolerance: float
    tried: list[str]
    note: str = field(metadata=NOT_IN_JSON)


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

    def summary(self) -> Summary:
        files = f"wrote {self.files[0]}" if self.files else "nothing was written"
        lines = [f"{files}: {self.format}, {counted(self.tensors, 'tensor')}", *self.notes[:3]]
        if self.account:
            moves = [(x.target, " + ".join(x.sources), x.transform or x.kind) for x in self.account.moves]
            return Summary([*lines, self.account.counts], ("tensor", "from", "by"), moves)
        sides = ("input", self.inputs), ("output", self.outputs)
        rows = [(side, name, shape_text(spec.shape)) for side, specs in sides for name, spec in specs.items()]
        return Summary(lines, ("", "name", "shape"), rows)


def format_of(target: Path) -> str:
    """The format that an output's extension stands for."""
    for name, writer in formats.writers():
        if target.suffix.lower() in writer.suffixes:
            return name
    raise RegraftError(
        f"{target}: regraft writes no format with this extension",
        f"use one of: {', '.join(output_suffixes())}",
        f"or add --to, with one of: {', '.join(formats.writer_names())}",
    )


def output_suffixes() -> list[str]:
    return sorted({suffix for _, writer in formats.writers() for suffix in writer.suffixes})
