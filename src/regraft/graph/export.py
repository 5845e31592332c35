"""What a writer of graphs is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from regraft.core.errors import RegraftError
from regraft.core.request import Shape, TensorSpec

if TYPE_CHECKING:
    from regraft.graph.common import Graph


@dataclass(frozen=True)
class Export:
    """A graph that is about to be written.

    graph    builds it afresh, at the builder's opset, and the writer may change what it gets. The argument gives
             other shapes to inputs in `unshaped`; `{}` keeps what the source declares.
    unshaped the inputs whose shape the user did not give, as the source declares them.
    origin   what it is made from, for the file's metadata. It may wait for a hash, so ask late.
    """

    graph: Callable[[Mapping[str, Shape]], "Graph"]
    unshaped: Mapping[str, TensorSpec]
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
