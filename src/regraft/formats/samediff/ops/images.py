"""TensorFlow's image and block ops, which ND4J has with their attributes as arguments."""

from typing import Any

from regraft.core.dataflow import Node
from regraft.formats.samediff.ops.arguments import argument, input_or_ints, register_as_tensorflow, tensorflow
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.registry import samediff_op

register_as_tensorflow({"space_to_batch_nd": "SpaceToBatchND", "batch_to_space_nd": "BatchToSpaceND"})
register_as_tensorflow(
    {"space_to_batch": "SpaceToBatch", "batch_to_space": "BatchToSpace"},
    lambda node: {"block_size": argument(node, "ints", 0)},
)
register_as_tensorflow(
    {"depth_to_space": "DepthToSpace", "space_to_depth": "SpaceToDepth"},
    lambda node: {
        "block_size": argument(node, "ints", 0),
        "data_format": "NHWC" if argument(node, "ints", 1) else "NCHW",
    },
)
register_as_tensorflow(
    {"extract_image_patches": "ExtractImagePatches"},
    lambda node: {
        "padding": "SAME" if argument(node, "ints", 6) else "VALID",
        **{name: [1, *node.attr("ints")[i : i + 2], 1] for name, i in (("ksizes", 0), ("strides", 2), ("rates", 4))},
    },
)


@samediff_op("resize_bilinear", "resize_nearest_neighbor", "resize_bicubic", "resize_area")
def resize(g: Builder, node: Node, x: Value, size: Value | None = None) -> Any:
    """Of a batch of images or of one, channels last."""
    modes = {name: argument(node, "bools", i, False) for i, name in enumerate(("align_corners", "half_pixel_centers"))}
    op, single = node.op.title().replace("_", ""), x.shape is not None and g.rank(x) == 3
    y = tensorflow(g, op, g.op("Unsqueeze", x, [0]) if single else x, input_or_ints(g, node, size), **modes)
    return g.op("Squeeze", y, [0]) if single else y
