"""Boxes: cropping to them, and suppressing those that overlap. A box is (y1, x1, y2, x2)."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, smaller, term, where
from regraft.ops import detection
from regraft.ops.operands import ranked
from regraft.ops.padding import pad_rows
from regraft.ops.shapes import full, reshape
from regraft.ops.sizes import number, product


@tensorflow_op("CropAndResize")
def crop_and_resize(g: Builder, node: Node, *inputs: Value) -> Value:
    nearest = node.choice("method", "bilinear", "nearest") == "nearest"
    return detection.crop_and_resize(g, *inputs, nearest=nearest, fill=node.attr("extrapolation_value", 0.0))


@tensorflow_op("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def suppress(g: Builder, node: Node, boxes: Value, scores: Value, limit: Value, *settings: Value) -> list[Value]:
    """`settings` are the thresholds of overlap and of score, and the sigma of soft suppression, as far as they go."""
    settings = settings or (g.constant(node.attr("iou_threshold", 0.5)),)
    boxes, scores, most = ranked(g, boxes, 2), ranked(g, scores, 1), number(g, limit)
    if node.op == "NonMaxSuppressionV5":
        results = detection.suppress_with_scores(g, boxes, scores, most, *settings, drops_when_soft=False)
    else:
        results = [detection.suppress(g, boxes, scores, most, *settings)]
    count = g.size(results[0], 0)
    if node.attr("pad_to_max_output_size", False):
        results = [pad_rows(g, x, most) for x in results]
    return [g.cast(results[0], np.int32), *results[1:], g.cast(g.op("Squeeze", g.ints([count]), [0]), np.int32)]


@tensorflow_op("CombinedNonMaxSuppression")
def suppress_in_each_class(
    g: Builder, node: Node, boxes: Value, scores: Value, per_class: Value, overall: Value, *thresholds: Value
) -> list[Value]:
    batch, count, classes = g.sizes(ranked(g, scores, 3))
    lists, candidates = product(g, [batch, classes]), product(g, [classes, count])
    most, wanted = number(g, per_class), number(g, overall)
    if node.attr("pad_per_class", False):
        wanted = compute(g, smaller, wanted, product(g, [most, classes]))
    boxes = g.op("Expand", g.transpose(boxes, [0, 2, 1, 3]), g.ints([batch, classes, count, 4]))
    scores = reshape(g, g.transpose(scores, [0, 2, 1]), [lists, 1, count])
    found = detection.suppress_in_batches(g, reshape(g, boxes, [lists, count, 4]), scores, most, *thresholds)
    kept = g.op(
        "ScatterND", full(g, [lists, 1, count], -np.inf, g.dtype(scores)), found, g.op("GatherND", scores, found)
    )
    kept = g.op("Pad", reshape(g, kept, [batch, candidates]), g.ints([0, 0, 0, wanted]), -np.inf)
    best, index = (Term(g, ranked(g, x, 2)) for x in g.ops("TopK", 2, kept, g.ints([wanted])))
    valid = best > -np.inf
    index = where(valid, index, 0)
    chosen = Term(g, reshape(g, boxes, [batch, candidates, 4])).op("GatherND", index.op("Unsqueeze", [2]), batch_dims=1)
    if node.attr("clip_boxes", True):
        chosen = chosen.op("Clip", 0, 1)
    return [
        where(valid.op("Unsqueeze", [2]), chosen, 0).value,
        where(valid, best, 0).value,
        (index // term(g, count)).cast(np.float32).value,
        valid.cast(np.int32).op("ReduceSum", [1], keepdims=0).value,
    ]
