"""Non-maximum suppression, and the op that ends an SSD. Results have fixed sizes, and are padded with zeros."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tflite import tflite_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, smaller, where
from regraft.ops import detection
from regraft.ops.operands import MOST_RESULTS, ranked, scalar, within
from regraft.ops.padding import pad_rows
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, number
from regraft.ops.slicing import END, part

_JUST_UNDER_ONE = float(np.nextafter(np.float32(1), np.float32(0)))


@tflite_op("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    g: Builder,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou: Value,
    least: Value,
    sigma: Value | None = None,
) -> list[Value]:
    """Unlike TensorFlow, the interpreter drops a box whose overlap reaches the threshold, also in soft suppression."""
    boxes, scores, length = ranked(g, boxes, 2), ranked(g, scores, 1), number(g, limit)
    threshold = Term(g, scalar(g, iou))
    overlap = (threshold * _JUST_UNDER_ONE).value
    most = number(g, where(threshold > 0, length, smaller(Term(g, scalar(g, g.ints([length]))), 1)).value)
    if sigma is None:
        results = [detection.suppress(g, boxes, scores, most, overlap, least)]
    else:
        results = detection.suppress_with_scores(g, boxes, scores, most, overlap, least, sigma, drops_when_soft=True)
    indices, *kept_scores = (pad_rows(g, x, length) for x in results)
    return [g.cast(indices, np.int32), *kept_scores, g.cast(scalar(g, g.ints([g.size(results[0], 0)])), np.int32)]


@tflite_op("TFLite_Detection_PostProcess")
def detect(g: Builder, node: Node, offsets: Value, scores: Value, anchors: Value) -> list[Value]:
    """It gives boxes, classes, scores and their count, all as floats. An anchor is (y, x, height, width)."""
    node.ignore(*(name for name in node.attrs if name.startswith("_")))  # notes for the converter
    g.declare(offsets, (1, None, None))
    scales = np.array([node.attr(f"{name}_scale") for name in "yxhw"], np.float32)
    centres, sizes = detection.halves(g, ranked(g, anchors, 2))
    moves = g.op("Div", part(g, g.op("Squeeze", offsets, [0]), 1, 0, 4), scales)
    boxes = detection.decode_boxes(g, moves, centres=centres, sizes=sizes)

    most = within("max_detections", int(node.attr("max_detections")), 1, MOST_RESULTS)
    per_box = within("max_classes_per_detection", int(node.attr("max_classes_per_detection")), 1, MOST_RESULTS)
    per_class = min(int(node.attr("detections_per_class", 100)), most)
    table = _without_background(g, node, scores)
    if node.attr("use_regular_nms", False):
        found = _best_of_each_class(g, node, boxes, table, per_class, most)
        count = g.size(found[0], 0)
    else:
        found, count = _best_boxes(g, node, boxes, table, per_box, most)
    results = (g.op("Unsqueeze", pad_rows(g, g.cast(x, np.float32), most * per_box), [0]) for x in found)
    return [*results, g.cast(g.ints([count]), np.float32)]


def _without_background(g: Builder, node: Node, scores: Value) -> Value:
    """The scores as (box, class)."""
    classes, columns = int(node.attr("num_classes")), g.shape(g.declare(scores, (1, None, None)))[2]
    if classes < 1 or columns not in (None, classes, classes + 1):
        raise RegraftError(f"scores in {columns} columns do not fit num_classes={classes}")
    return g.declare(part(g, g.op("Squeeze", scores, [0]), 1, -classes, END), (None, classes))


def _thresholds(g: Builder, node: Node) -> list[Value]:
    """A score that only reaches its threshold is kept here, and in ONNX it is not."""
    least = np.nextafter(np.float32(node.attr("nms_score_threshold")), np.float32(-np.inf))
    below_zero = -np.finfo(np.float32).tiny  # a runtime may flush anything nearer to zero
    least = below_zero if below_zero < least < 0 else least
    return [g.constant(np.float32(node.attr("nms_iou_threshold"))), g.constant(least)]


def _best_boxes(
    g: Builder, node: Node, boxes: Value, scores: Value, per_box: int, most: int
) -> tuple[list[Value], Size]:
    """One suppression, in which a box has the score of its best class. Each that is left has `per_box` rows."""
    best = g.op("ReduceMax", scores, [1], keepdims=0)
    chosen = detection.suppress(g, boxes, best, most, *_thresholds(g, node))
    listed = min(per_box, g.shape(scores)[1] or per_box)
    # ONNX Runtime's TopK stops on an input with no rows, so the classes of every box are sorted.
    values, classes = (g.op("Gather", x, chosen) for x in g.ops("TopK", 2, scores, [listed]))
    repeated = g.op("Tile", g.op("Unsqueeze", g.op("Gather", boxes, chosen), [1]), [1, listed, 1])
    rows = []
    for x in (repeated, classes, values):
        full = x if listed == per_box else g.op("Pad", x, [0, per_box - listed], None, [1])
        rows.append(reshape(g, full, [-1, 4] if x is repeated else [-1]))
    return rows, g.size(chosen, 0)


def _best_of_each_class(g: Builder, node: Node, boxes: Value, scores: Value, per_class: int, most: int) -> list[Value]:
    """A suppression for each class, and then the best of all. Of equal scores, that of the lower class comes first."""
    by_class = g.op("Unsqueeze", g.transpose(scores, [1, 0]), [0])
    found = detection.suppress_in_batches(g, g.op("Unsqueeze", boxes, [0]), by_class, per_class, *_thresholds(g, node))
    values = g.op("GatherND", by_class, found)
    order = g.ops("TopK", 2, g.op("Pad", values, [0, most], -np.inf), [most])[1]
    order = part(g, order, 0, 0, g.size(values, 0))
    classes, places = (g.op("Gather", g.op("Gather", found, column, axis=1), order) for column in (1, 2))
    return [g.op("Gather", boxes, places), classes, g.op("Gather", values, order)]
