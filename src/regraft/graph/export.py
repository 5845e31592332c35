"""What a writer of graphs is given, and what it returns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from regraft.core.errors import RegraftError
from regraft.core.request import Shape

if TYPE_CHECKING:
    from regraft.graph.common import Graph

OLDEST_OPSET = 11


@dataclass(frozen=True)
class Deployment:
    """The options that fit a graph to where it will run. None keeps what the source has, or the usual opset."""

    opset: int | None = None
    layout: str | None = None
    fold: bool = False
    dtype: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)

    def metadata(self) -> dict[str, str]:
        renames = ", ".join(f"{old}={new}" for old, new in self.rename.items())
        told = {"opset": self.opset, "layout": self.layout, "fold": self.fold and "true", "dtype": self.dtype}
        return {key: str(value) for key, value in (told | {"rename": renames}).items() if value}


@dataclass(frozen=True)
class Export:
    """A graph that is about to be written.

    graph    builds it afresh, at the builder's opset unless the writer's `finish` has changed that, and the writer
             may change what it gets. The argument gives other shapes to inputs in `unshaped`; `{}` keeps what the
             source declares.
    unshaped the inputs whose shape the user did not give.
    origin   what it is made from, for the file's metadata. It may wait for a hash, so ask late.
    """

    graph: Callable[[Mapping[str, Shape]], "Graph"]
    unshaped: Collection[str]
    origin: Callable[[], Mapping[str, str]]


@dataclass(frozen=True)
class Written:
    """The graph that a writer chose, how many tensors its files hold, and what the user should know.

    `keeps_state` is set if what was written carries its state itself, and has no inputs and outputs for it.
    """

    graph: "Graph"
    tensors: int
    notes: list[str]
    keeps_state: bool = False


def require_ranks(graph: "Graph", format_name: str) -> None:
    if unknown := [name for name, spec in graph.inputs.items() if spec.shape is None]:
        raise RegraftError(
            f"{format_name} needs the rank of each input, and that of {', '.join(unknown)} is unknown",
            f"give it, with ? for dynamic sizes, as in --shape {unknown[0]}=?,224,224,3 or for a scalar {unknown[0]}=",
        )
