"""What a reader is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from regraft.core.grid import Grid
from regraft.core.weights import Weights

HEAD_BYTES = 1 << 16

# Where a framework's images have their channels. With "first" they are always NCHW; otherwise the shape counts too.
Channels = Literal["first", "usually first", "usually last"]


@dataclass(frozen=True)
class Probe:
    """A path as the user gave it: a file, a folder, or something that does not exist, such as a checkpoint prefix."""

    path: Path

    @cached_property
    def head(self) -> bytes:
        """The file's first 64 KiB. Empty for anything but a file."""
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


@dataclass(frozen=True)
class Selection:
    """Which of a file's graphs is meant."""

    signature: str | None = None
    phase: str | None = None
    stages: tuple[str, ...] = ()
    level: int | None = None


class Network(Protocol):
    """A source graph: the file's nodes as they are, read-only. Cycles and unknown ops are fine here.

    Only its own format looks inside.
    """


@dataclass(frozen=True)
class Source:
    """A model as its files hold it.

    format     the name of the format that read it, or of one of that format's variants.
    files      every file that it reads, now or later, the main one first. No output may replace one.
    no_network why there is no graph, and what to do about it: the lines of a refusal.
    join       set by a graph that can take its weights from another file. It returns the two as one model.
    companion  where those weights are when the user names none, as with a SavedModel's variables.
    facts      anything else that `inspect` should show, such as a name, a version or the signatures.
    notes      what the user should know about how the file was read.
    layer_names the names of layers whose paths do not show them, by path.
    is_quantised its graph has quantised tensors, and so heeds a request's `dequantised`.
    grids      the grids of the tensors that `dequantised` turns into real numbers, by name.
    """

    format: str
    files: tuple[Path, ...]
    weights: Weights
    network: Network | None = None
    no_network: tuple[str, ...] = ()
    join: "Callable[[Source], Source] | None" = None
    companion: Path | None = None
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    layer_names: Mapping[str, str] = field(default_factory=dict)
    is_quantised: bool = False
    grids: Mapping[str, Grid] = field(default_factory=dict)
