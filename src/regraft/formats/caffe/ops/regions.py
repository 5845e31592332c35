"""Pooling over regions of interest, each given as (image, x1, y1, x2, y2)."""

import numpy as np

from regraft.core.request import known_count
from regraft.core.text import shape_text
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_images, reshape
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.sizes import Size, product


def _regions(g: Builder, x: Value, rois: Value) -> Value:
    require_images(g, x)
    require(
        known_count(g.shape(rois)[1:]) in (5, None), f"regions have 5 numbers each, not {shape_text(g.shape(rois))}"
    )
    return reshape(g, rois, [g.size(rois, 0), 5])


@caffe_layer("ROIPooling")
def roi_pooling(g: Builder, layer: LayerNode, x: Value, rois: Value) -> Value:
    p = layer.roi_pooling_param
    require(p.pooled_h and p.pooled_w, "pooled_h and pooled_w must be positive")
    bins = [p.pooled_h, p.pooled_w]
    return g.op("MaxRoiPool", x, _regions(g, x, rois), pooled_shape=bins, spatial_scale=p.spatial_scale)


@caffe_layer("PSROIPooling")
def position_sensitive_pooling(g: Builder, layer: LayerNode, x: Value, rois: Value) -> Value:
    """R-FCN's: each bin averages over its cells in a channel of its own.

    A bin's cells are picked by a mask of rows and a mask of columns. The rows of all images are stacked, so that the
    first mask picks the image too, and no region needs its own copy of the bottom.
    """
    p = layer.psroi_pooling_param
    bins, depth = p.group_size, p.output_dim
    require(bins > 0 and depth > 0 and p.spatial_scale > 0, "it needs group_size, output_dim and spatial_scale")
    require(g.shape(x)[1] in (None, depth * bins * bins), f"it needs {depth * bins * bins} channels")
    image, x1, y1, x2, y2 = g.ops("Split", 5, _regions(g, x, rois), [1] * 5, axis=1)
    batch, _, height, width = g.sizes(x)
    regions, stacked = g.size(rois, 0), product(g, [batch, height])
    rows = _bin_weights(g, y1, y2, height, bins, p.spatial_scale)
    columns = _bin_weights(g, x1, x2, width, bins, p.spatial_scale)
    in_image = g.cast(g.op("Equal", g.cast(image, np.int64), g.op("Range", 0, batch, 1)), FLOAT)
    rows = g.op("Mul", g.op("Unsqueeze", rows, [2]), g.op("Unsqueeze", in_image, [1, 3]))
    rows = g.transpose(reshape(g, rows, [regions, bins, stacked]), [1, 0, 2])
    maps = g.transpose(reshape(g, x, [batch, depth, bins, bins, height, width]), [2, 0, 4, 1, 3, 5])
    strips = g.op("MatMul", rows, reshape(g, maps, [bins, stacked, product(g, [depth, bins, width])]))
    cells = g.op("Mul", reshape(g, strips, [bins, regions, depth, bins, width]), g.op("Unsqueeze", columns, [1]))
    return g.transpose(g.op("ReduceSum", cells, [4], keepdims=0), [1, 2, 0, 3])


def _bin_weights(g: Builder, first: Value, last: Value, size: Size, bins: int, scale: float) -> Value:
    """(regions, bins, size): each cell's share in the average of each bin along one axis. An empty bin has none."""
    start = g.op("Mul", _round(g, first), scale)
    end = g.op("Mul", g.op("Add", _round(g, last), 1.0), scale)
    length = g.op("Div", g.op("Max", g.op("Sub", end, start), 0.1), float(bins))
    low, high = (
        g.op("Unsqueeze", g.op(op, g.op("Add", g.op("Mul", length, np.arange(bins, dtype=FLOAT) + shift), start)), [2])
        for op, shift in (("Floor", 0), ("Ceil", 1))
    )
    cells = g.cast(g.op("Range", 0, size, 1), FLOAT)
    inside = g.cast(g.op("And", g.op("GreaterOrEqual", cells, low), g.op("Less", cells, high)), FLOAT)
    return g.op("Div", inside, g.op("Max", g.op("ReduceSum", inside, [2]), 1.0))


def _round(g: Builder, x: Value) -> Value:
    """Halves go away from zero, as in C. ONNX's Round takes them to the even number."""
    return g.op("Mul", g.op("Sign", x), g.op("Floor", g.op("Add", g.op("Abs", x), 0.5)))
