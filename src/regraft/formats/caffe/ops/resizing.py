"""The forks' layers that change the size of an image."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_equal, require_images, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import resize
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.sizes import Size, product
from regraft.ops.slicing import END


@caffe_layer("Interp")
def interp(g: Builder, layer: LayerNode, x: Value, like: Value | None = None) -> Value:
    """DeepLab's and PSPNet's: bilinear, with the corners aligned. Its pads are negative, and crop the bottom first."""
    p = layer.interp_param
    require_images(g, x)
    require(p.pad_beg <= 0 and p.pad_end <= 0, "pad_beg and pad_end cannot be positive")
    if p.pad_beg or p.pad_end:
        x = g.op("Slice", x, [-p.pad_beg] * 2, [p.pad_end or END] * 2, [2, 3])
    factors, sized = "zoom_factor" in p or "shrink_factor" in p, "height" in p and "width" in p
    require(
        factors + sized + (like is not None) == 1, "it needs just one of: factors, height and width, a second bottom"
    )
    plane: Sequence[Size]
    if like is not None:
        require_images(g, like)
        plane = g.sizes(like)[2:]
    elif sized:
        require(p.height > 0 and p.width > 0, "height and width must be positive")
        plane = [p.height, p.width]
    else:
        require(p.zoom_factor > 0 and p.shrink_factor > 0, "the factors must be positive")
        gaps = [g.op("Div", g.op("Sub", n, 1), p.shrink_factor) for n in g.sizes(x)[2:]]
        plane = [g.op("Add", g.op("Mul", n, p.zoom_factor), 1) for n in gaps]
    return resize.interpolate(g, x, plane, method="linear", coordinates="align_corners")


@caffe_layer("Upsample")
def upsample(g: Builder, layer: LayerNode, x: Value, mask: Value | None = None) -> Value:
    """With a pooling's mask it is SegNet's unpooling. Without, it repeats each cell, as in the ports of YOLO."""
    p = layer.upsample_param
    require_images(g, x)
    require(p.scale >= 1 and p.scale.is_integer(), "scale must be a positive whole number")
    if mask is not None:
        return _unpool(g, p, x, mask)
    if list(p) != ["scale"]:
        raise RegraftError(
            "forks give Upsample several meanings, and its fields do not tell which this is",
            "SegNet's has a mask as its second bottom; YOLO's has one bottom and only `scale`",
        )
    return resize.upsample(g, x, factors=[int(p.scale)] * 2, layout=CHANNELS_FIRST)


def _unpool(g: Builder, p: Settings, x: Value, mask: Value) -> Value:
    require_equal(g.shape(x), g.shape(mask))
    batch, channels, height, width = g.sizes(x)
    plane: list[Size] = [p.upsample_h, p.upsample_w]
    if "upsample_h" not in p or "upsample_w" not in p:
        require(("scale_h" in p) == ("scale_w" in p), "give scale, or both scale_h and scale_w")
        plane = [
            g.op("Sub", g.op("Mul", height, p.get("scale_h", int(p.scale))), int(p.pad_out_h)),
            g.op("Sub", g.op("Mul", width, p.get("scale_w", int(p.scale))), int(p.pad_out_w)),
        ]
    blank = g.op("Expand", g.constant(0.0), g.ints([batch, channels, product(g, plane)]))
    places, values = g.cast(reshape(g, mask, [0, 0, -1]), np.int64), reshape(g, x, [0, 0, -1])
    return reshape(g, g.op("ScatterElements", blank, places, values, axis=2), [batch, channels, *plane])
