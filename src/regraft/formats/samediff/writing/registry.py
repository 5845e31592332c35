"""Which function writes which ONNX op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.core.op_tables import F, registering
from regraft.core.request import Shape
from regraft.formats.samediff.writing.program import FIX_THE_INPUTS, Var
from regraft.graph.common import Attributes, Hints, attributes_of, dtype_of, layer_of, shape_of

WRITERS: dict[str, Callable[..., Var | Sequence[Var]]] = {}


@dataclass(frozen=True)
class OnnxNode:
    """An ONNX node, with the hints of its layer.

    `dtype` and `inferred` are those of its first result, which on the axes in `kept` has its first input's sizes.
    """

    op: str
    attrs: Attributes
    results: int
    dtype: DType
    inferred: Shape | None
    kept: frozenset[int]
    hints: Hints

    @classmethod
    def of(cls, node: ir.Node) -> "OnnxNode":
        x, y = node.inputs[0] if node.inputs else None, node.outputs[0]
        pairs = zip(() if x is None else x.shape or (), y.shape or (), strict=False)
        kept = {axis for axis, (a, b) in enumerate(pairs) if a == b and (isinstance(a, int) or a.value is not None)}
        dtype = np.dtype(np.float32) if dtype_of(y) == np.float16 else dtype_of(y)
        attrs, hints = attributes_of(node), layer_of(node).hints
        return cls(node.op_type, attrs, len(node.outputs), dtype, shape_of(y), frozenset(kept), hints)

    @property
    def shape(self) -> Shape:
        if self.inferred is None:
            raise RegraftError("the rank of its result is unknown", FIX_THE_INPUTS)
        return self.inferred

    def attr(self, name: str, default: object = None) -> Any:
        return self.attrs.get(name, default)


def writes(*ops: str) -> Callable[[F], F]:
    """For `function(sd, node, *inputs)`, which returns a variable or a sequence of them. An absent input is None."""
    return registering(WRITERS, ops)
