"""Pooling over regions of interest, each given as (image, x1, y1, x2, y2)."""

from regraft.core.request import known_count
from regraft.core.text import shape_text
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_images, reshape
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.regions import position_sensitive_pool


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
    p = layer.psroi_pooling_param
    bins, depth = p.group_size, p.output_dim
    require(bins > 0 and depth > 0 and p.spatial_scale > 0, "it needs group_size, output_dim and spatial_scale")
    require(g.shape(x)[1] in (None, depth * bins * bins), f"it needs {depth * bins * bins} channels")
    return position_sensitive_pool(g, x, _regions(g, x, rois), bins=bins, depth=depth, scale=p.spatial_scale)
