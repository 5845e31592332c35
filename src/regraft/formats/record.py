"""All that the rest of regraft knows about a format. Each has one record, `FORMAT`, at the top of its folder.

A record is imported just to ask whether a file is its own, so its functions import what is heavy when they are called.
A field has a default only where that default cannot be wrong for a new format.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from regraft.core.dtypes import DType
from regraft.core.file_listing import Group, Listing, Skipped
from regraft.core.outline import Outline
from regraft.core.source import Channels, Probe, Selection, Source
from regraft.core.staging import Stage
from regraft.core.weights import Weights
from regraft.graph.export import Deployment, Export, Written
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.graph.common import Graph
    from regraft.lower.front_end import FrontEnd


@dataclass(frozen=True)
class Reader:
    """How a format's files are recognised and opened.

    title       what users call these files.
    matches     is cheap, and goes by content where content can tell. It also claims a damaged file of its kind, so
                that `read` can say what is wrong.
    kernels     the axes of a convolution's kernel. None if the format does not tell, or has another order.
    keeps_order whether tensors are usually stored in the order of the network's layers.
    suffixes    `batch` tries a file with one of these even if it is not recognised, so that its failure is reported.
    find_models takes the format's files out of what `batch` has found, and groups them. None if each is a model.
    variants    the values of `Source.format` that `read` gives besides the format's name.
    selects     the fields of a `Selection` that `read` heeds. The others are refused.
    """

    title: str
    matches: Callable[[Probe], bool]
    read: Callable[[Path, Selection], Source]
    kernels: Literal["oihw", "hwio", "ohwi"] | None
    keeps_order: bool
    suffixes: tuple[str, ...]
    find_models: Callable[[Listing], Iterable[Group | Skipped]] | None
    variants: tuple[str, ...] = ()
    selects: tuple[str, ...] = ()


@dataclass(frozen=True)
class Graphs:
    """How the networks that a reader returns are understood.

    outline       describes the layers, for `diff`.
    channels      where an image has its channels.
    strict_shapes whether the framework holds a caller to the declared shapes, or takes any that the layers allow.
    decorators    what registers its ops, by the name under which `regraft` exports it for plugins: `NAME_op` or
                  `NAME_layer`.
    kernel_names  lists the convolutions' kernels, for files in which other weights have four axes too.
    any_batch     the declared batch size is a mere default, so `verify` does not fill it with copies of an image.
    is_onnx       the file holds the common graph's own ops, so the front end builds none.
    """

    front_end: Callable[[], "type[FrontEnd]"]
    outline: Callable[[Source], Outline]
    channels: Channels
    strict_shapes: bool
    decorators: Mapping[str, Registry] = field(default_factory=dict)
    kernel_names: Callable[[Source], Collection[str]] | None = None
    any_batch: bool = False
    is_onnx: bool = False


@dataclass(frozen=True, kw_only=True)
class WeightWriter:
    """How weights are written. Both functions return notes for the user.

    suffixes     the extensions of an output in this format, the usual one first. One that an earlier format has too
                 means this format only if the port's target, or a source with that extension, is of it.
    write_shards also takes the most bytes that a file may have.
    needs_folder two outputs cannot lie in one folder, so `batch` gives each its own.
    """

    suffixes: tuple[str, ...]
    write: Callable[[Weights, Stage], list[str]]
    holds: Callable[[DType], bool]
    write_shards: Callable[[Weights, Stage, int], list[str]] | None = None
    needs_folder: bool = False


@dataclass(frozen=True, kw_only=True)
class GraphWriter:
    """How the common graph is written.

    companions      the extensions of the files that are always written beside the output.
    keeps_opset     it takes an ONNX source at that file's own opset, and so with every op.
    finish          the last passes before `write`, which a dry run makes too. They apply `--opset`, so without them
                    that is refused, and so is `--dtype float16`.
    newer_ops       the ops of ONNX's opsets after 18 that it takes as they are.
    is_torch_module `--verify` runs the output in PyTorch, since no reader opens it.
    """

    suffixes: tuple[str, ...]
    write: Callable[[Export, Stage], Written]
    companions: tuple[str, ...] = ()
    keeps_opset: bool = False
    finish: "Callable[[Graph, Deployment], Graph] | None" = None
    newer_ops: frozenset[str] = frozenset()
    is_torch_module: bool = False


Writer = WeightWriter | GraphWriter


@dataclass(frozen=True)
class Format:
    """`name` is in lower case with hyphens, as `--to` spells it."""

    name: str
    reader: Reader | None
    graphs: Graphs | None
    writer: Writer | None
