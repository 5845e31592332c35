"""Resizing and padding images, moving their blocks, and cropping to boxes or suppressing them."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, input_or_ints
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import blocks, detection, padding
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST
from regraft.ops.operands import integers
from regraft.ops.resize import Method, coordinates_from, image_size, resize, resize_by_area
from regraft.ops.sizes import number

_METHODS: dict[str, Method] = {
    "resize_bicubic": "cubic",
    "resize_bilinear": "linear",
    "resize_nearest_neighbor": "nearest",
}


@samediff_op("depth_to_space", "space_to_depth")
def between_depth_and_space(g: Builder, node: Node, x: Value) -> Value:
    move = blocks.depth_to_space if node.op == "depth_to_space" else blocks.space_to_depth
    layout = CHANNELS_LAST if argument(node, "ints", 1) else CHANNELS_FIRST
    return move(g, x, block=argument(node, "ints", 0), layout=layout)


@samediff_op("batch_to_space", "batch_to_space_nd", "space_to_batch", "space_to_batch_nd")
def between_batch_and_space(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    block = integers(g, operands[0], "the block") if node.op.endswith("_nd") else [argument(node, "ints", 0)] * 2
    move = blocks.batch_to_space if node.op.startswith("batch") else blocks.space_to_batch
    return move(g, x, operands[-1], block=block)


@samediff_op("resize_area", *_METHODS)
def resize_images(g: Builder, node: Node, x: Value, size: Value | None = None) -> Value:
    """Of a batch of images or of one, channels last."""
    if x.shape is not None and g.rank(x) == 3:
        return g.op("Squeeze", resize_images(g, node, g.op("Unsqueeze", x, [0]), size), [0])
    corners, centres = (argument(node, "bools", position, False) for position in (0, 1))
    coordinates = coordinates_from(align_corners=corners, half_pixel=centres)
    sizes = image_size(g, input_or_ints(g, node, size))
    if node.op == "resize_area":
        return resize_by_area(g, x, sizes, coordinates=coordinates)
    return resize(g, x, sizes, method=_METHODS[node.op], coordinates=coordinates, layout=CHANNELS_LAST)


@samediff_op("pad")
def pad(g: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    if mode := argument(node, "ints", 0, 0):
        return padding.pad(g, x, paddings, mode="reflect" if mode == 1 else "symmetric")
    filler = g.constant(argument(node, "floats", 0, 0), g.dtype(x)) if value is None else g.cast(value, g.dtype(x))
    return padding.pad(g, x, paddings, value=filler)


@samediff_op("mirror_pad")
def mirror_pad(g: Builder, node: Node, x: Value, paddings: Value) -> Value:
    return padding.pad(g, x, paddings, mode="symmetric" if argument(node, "ints", 0) else "reflect")


@samediff_op("crop_and_resize")
def crop_and_resize(g: Builder, node: Node, *inputs: Value) -> Value:
    nearest, fill = bool(argument(node, "ints", 0, 0)), argument(node, "floats", 0, 0.0)
    return detection.crop_and_resize(g, *inputs, nearest=nearest, fill=fill)


@samediff_op("non_max_suppression", "non_max_suppression_v3")
def suppress(g: Builder, node: Node, boxes: Value, scores: Value, *given: Value) -> Value:
    most = number(g, given[0]) if given else argument(node, "ints", 0)
    stored = [g.constant(argument(node, "floats", i, default), np.float32) for i, default in enumerate((0.5, -np.inf))]
    return g.cast(detection.suppress(g, boxes, scores, most, *given[1:], *stored[len(given[1:]) :]), np.int32)
