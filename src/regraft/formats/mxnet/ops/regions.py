"""Faster R-CNN's proposals, and pooling over regions, each of which is (image, x1, y1, x2, y2) in pixels."""

import math

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.detection import at_most, cell_grid, half_terms
from regraft.formats.mxnet.ops.settings import FLOAT, flag, integer, integers, need, numbers
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.ops.detection import best_rows, decode_boxes, first_rows, survivors
from regraft.ops.operands import ranked
from regraft.ops.regions import position_sensitive_pool
from regraft.ops.resize import real_range
from regraft.ops.shapes import count_to, full_like, reshape, unsqueeze
from regraft.ops.sizes import product
from regraft.ops.slicing import END, part

_OUTWARDS = (-0.5, -0.5, 0.5, 0.5)  # makes a box one pixel wider and taller


@mxnet_op("ROIPooling", "ROIAlign")
def region_pooling(g: Builder, node: Node, x: Value, rois: Value) -> Value:
    """A region of the image -1 gives zeros."""
    (height, width), scale = integers(node, "pooled_size"), node.attr("spatial_scale")
    need(min(height, width) > 0, "pooled_size must be positive")
    image, boxes = (Term(g, y) for y in g.ops("Split", 2, g.declare(rois, (None, 5)), [1, 4], axis=1))
    x, index = ranked(g, x, 4), image.cast(np.int64)
    is_real = (index >= 0) & (index < g.size(x, 0))
    if node.op == "ROIPooling":
        rois = where(is_real, image, 0).op("Concat", boxes, axis=1).value
        y = g.op("MaxRoiPool", x, rois, pooled_shape=[height, width], spatial_scale=scale)
    else:
        y = g.op(
            "RoiAlign",
            x,
            boxes.value,
            where(is_real, index, 0).op("Squeeze", [1]).value,
            output_height=height,
            output_width=width,
            spatial_scale=scale,
            sampling_ratio=max(integer(node, "sample_ratio", -1), 0),
            coordinate_transformation_mode="half_pixel" if flag(node, "aligned") else "output_half_pixel",
        )
    if flag(node, "position_sensitive"):  # each bin has a channel of its own
        count, bins = g.size(y, 0), height * width
        own = g.op("Gather", reshape(g, y, [count, -1, bins * bins]), g.op("Mul", count_to(g, bins), bins + 1), axis=2)
        y = reshape(g, own, [count, -1, height, width])
    return where(is_real.op("Unsqueeze", [2, 3]), y, 0).value


@mxnet_op("PSROIPooling")
def position_sensitive(g: Builder, node: Node, x: Value, rois: Value) -> Value:
    bins, depth, scale = integer(node, "pooled_size"), integer(node, "output_dim"), node.attr("spatial_scale")
    node.choice("group_size", 0, bins)
    need(min(bins, depth) > 0, "pooled_size and output_dim must be positive")
    x, rois = g.declare(x, (None, depth * bins * bins, None, None)), g.declare(rois, (None, 5))
    return position_sensitive_pool(g, x, rois, bins=bins, depth=depth, scale=scale)


def _base_anchors(node: Node, stride: int) -> list[list[float]]:
    anchors, middle = [], (stride - 1) / 2
    for ratio in numbers(node, "ratios", 0.5, 1, 2):
        width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        height = math.floor(width * ratio + 0.5)
        for scale in numbers(node, "scales", 4, 8, 16, 32):
            anchors.append([middle + sign * (side * scale - 1) / 2 for sign in (-1, 1) for side in (width, height)])
    return anchors


def _candidates(g: Builder, node: Node, scores: Value, offsets: Value, info: Value) -> Value:
    """(batch, boxes, 5): each box and its score, which is -1 if it is too small or lies in the image's padding."""
    stride, (batch, _, height, width) = integer(node, "feature_stride", 16), g.sizes(ranked(g, scores, 4))
    base = np.array(_base_anchors(node, stride), FLOAT)
    g.declare(scores, (None, 2 * len(base), None, None))
    cells = cell_grid(g, real_range(g, width), real_range(g, height))
    anchors = cells * stride + base
    offsets = reshape(g, g.transpose(offsets, [0, 2, 3, 1]), [batch, height, width, len(base), 4])
    if flag(node, "iou_loss"):
        boxes = anchors + offsets
    else:  # a box includes its last pixel
        low, high = half_terms(g, anchors.value)
        moved = decode_boxes(g, offsets, centres=((low + high) / 2).value, sizes=(high - low + 1).value)
        boxes = Term(g, moved) - _OUTWARDS
    info = unsqueeze(g, g.declare(info, (None, 3)), [1, 2, 3])
    extent, least = (Term(g, g.op("Gather", info, places, axis=4)) for places in ([1, 0, 1, 0], [2]))
    boxes, least = larger(smaller(boxes, extent - 1), 0), least * integer(node, "rpn_min_size", 16)
    low, high = half_terms(g, boxes.value)
    is_small = (high - low + 1).op("ReduceMin", [4]) < least
    is_outside = (cells - (extent / stride).op("Floor")).op("ReduceMax", [4]) >= 0
    boxes = where(is_small, boxes + least * _OUTWARDS, boxes)
    scores = unsqueeze(g, g.transpose(part(g, scores, 1, len(base), END), [0, 2, 3, 1]), [4])
    rows = boxes.op("Concat", where(is_small | is_outside, -1, scores), axis=4)
    return reshape(g, rows.value, [batch, product(g, [height, width, len(base)]), 5])


@mxnet_op("Proposal", "MultiProposal")
def proposal(g: Builder, node: Node, scores: Value, offsets: Value, info: Value) -> list[Value]:
    """Each image gets `rpn_post_nms_top_n` regions. If too few survive, they are repeated."""
    node.ignore("output_score")
    rows, wanted = _candidates(g, node, scores, offsets, info), integer(node, "rpn_post_nms_top_n", 300)
    batch, count, _ = g.sizes(rows)
    scores, best = g.op("Gather", rows, 4, axis=2), at_most(g, count, integer(node, "rpn_pre_nms_top_n", 6000))
    rows, valid = best_rows(g, rows, scores, g.cast(full_like(g, scores, 1), np.bool_), best)
    corners = g.op("Add", part(g, rows, 2, 0, 4), [0, 0, 1, 1])
    kept = survivors(g, corners, valid, overlap=node.attr("threshold", 0.7), most=wanted)
    places = Term(g, count_to(g, wanted)) % Term(g, kept).cast(np.int64).op("ReduceSum", [1])
    rows = g.op("GatherND", first_rows(g, rows, kept, 0), places.op("Unsqueeze", [2]).value, batch_dims=1)
    image = real_range(g, batch).op("Unsqueeze", [1, 2]).op("Expand", g.ints([batch, wanted, 1]))
    table = reshape(g, image.op("Concat", rows, axis=2).value, [product(g, [batch, wanted]), 6])
    return g.ops("Split", 2, table, [5, 1], axis=1)
