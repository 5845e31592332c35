"""The attributes that describe a layout and a sliding window. Their lists have a number for every axis of the input."""

from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout

_FORMATS = {1: ["NWC", "NCW"], 2: ["NHWC", "NCHW"], 3: ["NDHWC", "NCDHW"]}


def layout_of(node: Node, space: int = 2) -> Layout:
    """`space` is the number of spatial axes."""
    name = node.choice("data_format", *_FORMATS[space], "CHANNELS_LAST", "CHANNELS_FIRST")
    return CHANNELS_LAST if name.endswith(("C", "LAST")) else CHANNELS_FIRST


def spatial(node: Node, space: int, per_axis: Sequence[int], what: str, neutral: int = 1) -> list[int]:
    """The numbers for the spatial axes. Those for the batch and the channels must be `neutral`."""
    if len(per_axis) != space + 2:
        raise RegraftError(f"{space + 2} numbers are needed, one for each axis, but there are {len(per_axis)}")
    batch, channels, *numbers = layout_of(node, space).reorder(per_axis)
    if (batch, channels) != (neutral, neutral) or min(numbers) < neutral:
        raise RegraftError(
            f"{what}={list(per_axis)} is not supported",
            f"it must be {neutral} for the batch and the channels, and no less elsewhere",
        )
    return numbers


def window_of(node: Node, kernel: Sequence[int], strides: Sequence[int] = ()) -> Window:
    """Give `strides` where they are an input of the op."""
    space = len(kernel)
    dilations = node.attr("rates", None) or node.attr("dilations", None) or [1] * (space + 2)
    padding, explicit = node.attr("padding"), node.attr("explicit_paddings", [])
    node.choice("padding", "VALID", "SAME", "EXPLICIT")
    pads = explicit if padding == "EXPLICIT" else [0] * 2 * (space + 2)
    return Window.of(
        kernel,
        strides=spatial(node, space, strides or node.attr("strides"), "strides"),
        dilations=spatial(node, space, dilations, "dilations"),
        before=spatial(node, space, pads[::2], "explicit_paddings", 0),
        after=spatial(node, space, pads[1::2], "explicit_paddings", 0),
        same="SAME_UPPER" if padding == "SAME" else None,
    )
