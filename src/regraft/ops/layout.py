"""Where a source keeps its channels. ONNX's layers want them first."""

from collections.abc import Sequence
from enum import Enum
from typing import TypeVar

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.operands import ranked

T = TypeVar("T")


class Layout(Enum):
    CHANNELS_FIRST = "first"
    CHANNELS_LAST = "last"

    def enter(self, g: Builder, x: Value, rank: int | None = None) -> Value:
        """From this layout to ONNX's. Give `rank` where the op implies it, and `x` may then be of unknown rank."""
        x = x if rank is None else ranked(g, x, rank)
        return g.channels_first(x) if self is CHANNELS_LAST else x

    def leave(self, g: Builder, y: Value) -> Value:
        """From ONNX's layout to this one."""
        return g.channels_last(y) if self is CHANNELS_LAST else y

    def reorder(self, per_axis: Sequence[T]) -> list[T]:
        """One item for each axis of this layout, in ONNX's order."""
        return [per_axis[0], per_axis[-1], *per_axis[1:-1]] if self is CHANNELS_LAST else list(per_axis)


CHANNELS_FIRST, CHANNELS_LAST = Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST
