"""Which function writes which ONNX op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.core.op_tables import F, registering
from regraft.core.request import Shape
from regraft.formats.samediff.writing.program import OPEN_SIZES

WRITERS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class OnnxNode:
    """An ONNX node. The type is its first result's, which on the axes in `kept` has its first input's sizes."""

    op: str
    attrs: dict[str, Any]
    results: int
    dtype: DType
    inferred: Shape | None
    kept: frozenset[int]

    @property
    def shape(self) -> Shape:
        if self.inferred is None:
            raise RegraftError("the rank of its result is unknown", OPEN_SIZES)
        return self.inferred

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs.get(name, default)


def writes(*ops: str) -> Callable[[F], F]:
    """For `function(sd, node, *inputs)`, which returns a variable or a sequence of them. An absent input is None."""
    return registering(WRITERS, ops)
