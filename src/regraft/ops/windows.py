"""The sliding window that convolutions, pools and patches share: layout, strides, dilations and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to
from regraft.ops.sizes import Size

_FORMATS = {1: ["NWC", "NCW"], 2: ["NHWC", "NCHW"], 3: ["NDHWC", "NCDHW"]}


@dataclass(frozen=True)
class Layout:
    """Where the channels are, in a tensor with `space` spatial axes."""

    space: int
    channels_last: bool = True

    @classmethod
    def of(cls, node: Node, space: int) -> "Layout":
        name = node.choice("data_format", *_FORMATS[space], "CHANNELS_LAST", "CHANNELS_FIRST")
        return cls(space, name.endswith(("C", "LAST")))

    def enter(self, g: Builder, x: Value) -> Value:
        """From the source's layout to ONNX's."""
        x = ranked(g, x, self.space + 2)
        return g.channels_first(x) if self.channels_last else x

    def leave(self, g: Builder, y: Value) -> Value:
        y = ranked(g, y, self.space + 2)
        return g.channels_last(y) if self.channels_last else y

    def reorder(self, per_axis: Sequence[Any]) -> list[Any]:
        """One item for each axis of the source, in ONNX's order."""
        if len(per_axis) != self.space + 2:
            raise RegraftError(f"{self.space + 2} numbers are needed, one for each axis, but there are {len(per_axis)}")
        return [per_axis[0], per_axis[-1], *per_axis[1:-1]] if self.channels_last else list(per_axis)

    def spatial(self, per_axis: Sequence[int], what: str, neutral: int = 1) -> list[int]:
        batch, channels, *space = self.reorder(per_axis)
        if (batch, channels) != (neutral, neutral) or min(space) < neutral:
            raise RegraftError(
                f"{what}={list(per_axis)} is not supported",
                f"it must be {neutral} for the batch and the channels, and no less elsewhere",
            )
        return space


@dataclass(frozen=True)
class Window:
    """`pads` holds (before, after) for each spatial axis. It is None for SAME, which depends on the input's size."""

    layout: Layout
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]] | None

    @classmethod
    def of(cls, node: Node, layout: Layout, kernel: Sequence[int], strides: Sequence[int] | None = None) -> "Window":
        dilations = node.attr("rates", None) or node.attr("dilations", None) or [1] * (layout.space + 2)
        padding, explicit = node.attr("padding"), node.attr("explicit_paddings", [])
        node.choice("padding", "VALID", "SAME", "EXPLICIT")
        pads = [(0, 0)] * layout.space
        if padding == "EXPLICIT":
            before, after = (layout.spatial(explicit[side::2], "explicit_paddings", 0) for side in (0, 1))
            pads = list(zip(before, after, strict=True))
        steps = layout.spatial(strides or node.attr("strides"), "strides")
        return cls(layout, kernel, steps, layout.spatial(dilations, "dilations"), None if padding == "SAME" else pads)

    @property
    def spans(self) -> list[int]:
        """How far the kernel reaches along each axis, with its holes."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def padding(self, g: Builder, space: Sequence[Size]) -> list[Size]:
        """What is added before each axis of an input of these sizes, and then what is added after each."""
        pairs: Sequence[Sequence[Size]] = self.pads or ()
        pairs = pairs or [_same(g, *axis) for axis in zip(space, self.spans, self.strides, strict=True)]
        return [pair[side] for side in (0, 1) for pair in pairs]

    def space(self, g: Builder, x: Value) -> list[Size]:
        return [g.size(x, axis) for axis in range(2, self.layout.space + 2)]

    def attributes(self, g: Builder, x: Value) -> dict[str, Any]:
        """For ONNX's Conv or pool over `x`, which is channels-first."""
        pads = self.padding(g, self.space(g, x))
        if self.pads is None:
            g.hint(padding="SAME")
        padding = {"pads": pads} if all(isinstance(pad, int) for pad in pads) else {"auto_pad": "SAME_UPPER"}
        dilations = self.dilations if max(self.dilations) > 1 else None
        return {"kernel_shape": self.kernel, "strides": self.strides, "dilations": dilations, **padding}

    def pad(self, g: Builder, x: Value, value: Any = None) -> Value:
        pads, space = self.padding(g, self.space(g, x)), self.layout.space
        if all(pad == 0 for pad in pads):
            return x
        return g.op("Pad", x, g.ints([0, 0, *pads[:space], 0, 0, *pads[space:]]), value)


def _same(g: Builder, size: Size, span: int, stride: int) -> Sequence[Size]:
    """The output has ceil(size / stride) cells. An odd cell of padding goes last."""

    def halves(size: Any) -> tuple[Any, Any]:
        needed = span - 1 if stride == 1 or span == 1 else larger(span - 1 - (size + stride - 1) % stride, 0)
        return needed // 2, needed - needed // 2

    pair: list[Size] = compute(g, halves, size)
    return pair


def patches(g: Builder, window: Window, x: Value, padding: Any = None) -> Value:
    """What the window sees at each place: (batch, channels, places..., kernel...), from a channels-first `x`."""
    x, count = window.pad(g, x, padding), window.layout.space
    for axis, size in reversed(list(enumerate(window.space(g, x)))):
        span, stride = window.spans[axis], window.strides[axis]
        places = compute(g, lambda size, span, stride: (size - span + stride) // stride, size, span, stride)
        starts = Term(g, count_to(g, places)).op("Unsqueeze", [1]) * stride
        offsets = Term(g, count_to(g, window.kernel[axis])) * window.dilations[axis]
        x = g.op("Gather", x, (starts + offsets).value, axis=axis + 2)
    return g.transpose(x, [0, 1, *range(2, 2 * count + 2, 2), *range(3, 2 * count + 2, 2)])
