"""A stored module, as its function sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.torch7.serialisation import Storage, Table
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.normalisation import l2_normalise
from regraft.ops.operands import axis_of
from regraft.ops.shapes import move_axis, reshape, squeeze, unsqueeze

_REQUIRED: Any = object()


@dataclass(frozen=True)
class Module:
    g: Builder
    kind: str
    fields: Mapping[object, object]
    value_of: Callable[[Tensor], Value]

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """A number, a truth value or a string. A storage or a table is given as a list."""
        value = self.fields.get(name, default)
        if value is _REQUIRED:
            raise RegraftError(f"its field {name} is missing")
        if isinstance(value, Storage):
            return value.whole().numpy().tolist()
        if isinstance(value, Table):
            return [item.sequence() if isinstance(item, Table) else item for item in value.sequence()]
        return value

    def weight(self, name: str = "weight") -> Value:
        stored = self.fields.get(name)
        if isinstance(stored, Table) and stored.kind == "nn.WeightNorm":
            return self.inner(stored)._normalised_weight()
        if not isinstance(stored, Tensor) or not stored.size:
            raise RegraftError(f"its {name} is missing")
        return self.value_of(stored)

    def optional(self, name: str) -> Value | None:
        return self.weight(name) if isinstance(stored := self.fields.get(name), Tensor) and stored.size else None

    def inner(self, table: Table) -> "Module":
        return Module(self.g, table.kind, table.fields, self.value_of)

    def axis(self, x: Value, name: str, sample_rank: str = "nInputDims") -> int:
        """A dimension counts from 1, or back from -1. If `x` has one axis more than a sample, it has a batch."""
        dimension = self.attr(name)
        has_batch = self.g.rank(x) - 1 == self.attr(sample_rank, None)
        return axis_of(self.g, x, dimension if dimension < 0 else dimension - 1 + has_batch)

    @property
    def letters(self) -> str:
        """Of the fields that hold one number for each spatial axis, such as kH and kW."""
        return "THW" if "Volumetric" in self.kind else "W" if "Temporal" in self.kind else "HW"

    def per_axis(self, stem: str, default: Any = _REQUIRED) -> list[int]:
        return [self.attr(stem + letter, default) for letter in self.letters]

    def batched(self, x: Value, function: Callable[[Value], Value]) -> Value:
        """Apply a function of batches to images, or to one image with no batch axis."""
        g, rank = self.g, len(self.letters) + 2
        if g.rank(x) not in (rank - 1, rank):
            raise RegraftError(f"it takes {rank - 1} or {rank} axes, and is given the shape {g.shape(x)}")
        return function(x) if g.rank(x) == rank else squeeze(g, function(unsqueeze(g, x, [0])), [0])

    def _normalised_weight(self) -> Value:
        g = self.g
        rows = Term(g, l2_normalise(g, self.weight("v"), [1], eps=1e-4)) * reshape(g, self.weight("g"), [-1, 1])
        return move_axis(g, reshape(g, rows.value, self.attr("viewOut")), 0, self.attr("outputDim") - 1)
