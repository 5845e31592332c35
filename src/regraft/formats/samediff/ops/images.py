"""Resizing, padding, and moving blocks of an image."""

from regraft.core.dataflow import Node
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, input_or_ints
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import blocks, padding
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST
from regraft.ops.operands import integers
from regraft.ops.resize import Method, coordinates_from, image_size, resize, resize_by_area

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
