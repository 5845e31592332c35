"""The attributes that describe a layout and a sliding window. Their lists have a number for every axis of the input."""

from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout
from regraft.ops.sizes import Size, known_size

_FORMATS = {1: ["NWC", "NCW"], 2: ["NHWC", "NCHW"], 3: ["NDHWC", "NCDHW"]}


def layout_of(node: Node, space: int = 2) -> Layout:
    """`space` is the number of spatial axes."""
    name = node.choice("data_format", *_FORMATS[space], "CHANNELS_LAST", "CHANNELS_FIRST")
    return CHANNELS_LAST if name.endswith(("C", "LAST")) else CHANNELS_FIRST


def spatial(layout: Layout, space: int, per_axis: Sequence[int], what: str, neutral: int = 1) -> list[int]:
    """The numbers for the spatial axes. Those for the batch and the channels must be `neutral`."""
    if len(per_axis) != space + 2:
        raise RegraftError(f"{space + 2} numbers are needed, one for each axis, but there are {len(per_axis)}")
    batch, channels, *numbers = layout.reorder(per_axis)
    if (batch, channels) != (neutral, neutral) or min(numbers) < neutral:
        raise RegraftError(
            f"{what}={list(per_axis)} is not supported",
            f"it must be {neutral} for the batch and the channels, and no less elsewhere",
        )
    return numbers


def window_of(node: Node, layout: Layout, kernel: Sequence[Size | None], strides: Sequence[int] = ()) -> Window:
    """Give `strides` where they are an input of the op."""
    space, extent = len(kernel), [known_size(size, "the kernel's size") for size in kernel]
    dilations = node.attr("rates", None) or node.attr("dilations", None) or [1] * (space + 2)
    node.attr("padding")  # it has no default
    padding, explicit = node.choice("padding", "VALID", "SAME", "EXPLICIT"), node.attr("explicit_paddings", [])
    pads = explicit if padding == "EXPLICIT" else [0] * 2 * (space + 2)
    return Window.of(
        extent,
        strides=spatial(layout, space, strides or node.attr("strides"), "strides"),
        dilations=spatial(layout, space, dilations, "dilations"),
        before=spatial(layout, space, pads[::2], "explicit_paddings", 0),
        after=spatial(layout, space, pads[1::2], "explicit_paddings", 0),
        same="SAME_UPPER" if padding == "SAME" else None,
    )
