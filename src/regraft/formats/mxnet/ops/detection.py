"""Anchors, decoding and suppression, for SSD and GluonCV. A box is (x1, y1, x2, y2), and a row of -1 is no box."""

import math

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import FLOAT, flag, integer, need, numbers
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller, where
from regraft.ops.detection import best_rows, decode_boxes, first_rows, halves, survivors
from regraft.ops.operands import ranked
from regraft.ops.padding import pad_space
from regraft.ops.resize import real_range, real_size
from regraft.ops.shapes import reshape, unsqueeze
from regraft.ops.sizes import Size, product
from regraft.ops.slicing import END, part


def half_terms(g: Builder, boxes: Value) -> list[Term]:
    return [Term(g, half) for half in halves(g, boxes)]


def _as_corners(g: Builder, boxes: Value) -> Value:
    centre, size = half_terms(g, boxes)
    return (centre - size / 2).op("Concat", centre + size / 2, axis=-1).value


def _as_centres(g: Builder, boxes: Value) -> Value:
    low, high = half_terms(g, boxes)
    return ((low + high) / 2).op("Concat", high - low, axis=-1).value


def at_most(g: Builder, size: Size, limit: int) -> Size:
    """A limit that is not positive is none."""
    return compute(g, smaller, size, limit) if limit > 0 else size


def cell_grid(g: Builder, across: Term, down: Term) -> Term:
    """(height, width, 1, 4): the x, y, x and y of each cell."""
    x, y = across.op("Unsqueeze", [1, 2]), down.op("Unsqueeze", [1, 2, 3])
    return x * np.array([1, 0, 1, 0], FLOAT) + y * np.array([0, 1, 0, 1], FLOAT)


@mxnet_op("MultiBoxPrior")
def multibox_prior(g: Builder, node: Node, x: Value) -> Value:
    """(1, anchors, 4), as fractions of the image. Widths are multiplied by the map's height over its width."""
    sizes, ratios, steps = numbers(node, "sizes", 1), numbers(node, "ratios", 1), numbers(node, "steps", -1, -1)
    plane = g.sizes(ranked(g, x, 4))[2:]
    down, across = (
        (real_range(g, count) + offset) * (step if min(steps) > 0 else 1 / real_size(g, count))
        for count, offset, step in zip(plane, numbers(node, "offsets", 0.5, 0.5), steps, strict=True)
    )
    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    widths, heights = (np.array([[size * ratio**power / 2] for size, ratio in shapes], FLOAT) for power in (0.5, -0.5))
    stretch = real_size(g, plane[0]) / real_size(g, plane[1])
    reaches = stretch * (widths * np.array([-1, 0, 1, 0], FLOAT)) + heights * np.array([0, -1, 0, 1], FLOAT)
    anchors = cell_grid(g, across, down) + reaches
    anchors = anchors.op("Clip", 0, 1) if flag(node, "clip") else anchors
    y = g.cast(reshape(g, anchors.value, [1, product(g, [*plane, len(shapes)]), 4]), g.dtype(x))
    return y if (known := g.known(y)) is None else g.constant(known)


@mxnet_op("MultiBoxDetection")
def multibox_detection(g: Builder, node: Node, probabilities: Value, offsets: Value, anchors: Value) -> Value:
    """(batch, anchors, 6): class, score and box. A suppressed row stays in its place, with the class -1.

    Only the best `nms_topk` rows are sorted. Past them lie the rows that were there before the sorting.
    """
    node.ignore("background_id")  # MXNet takes class 0, whatever this says
    batch, _, count = g.sizes(ranked(g, probabilities, 3))
    classes = Term(g, g.transpose(part(g, probabilities, 1, 1, END), [0, 2, 1]))
    scores, labels = classes.op("ReduceMax", [2]), classes.op("ArgMax", axis=2).like(classes)
    centres, sizes = halves(g, _as_centres(g, anchors))
    offsets = g.op("Mul", reshape(g, offsets, [batch, count, 4]), numbers(node, "variances", 0.1, 0.1, 0.2, 0.2))
    boxes = decode_boxes(g, offsets, centres=centres, sizes=sizes)
    boxes = g.op("Clip", boxes, 0, 1) if flag(node, "clip", True) else boxes
    rows, scores = labels.op("Concat", scores, boxes, axis=2).value, scores.op("Squeeze", [2])
    valid = scores >= node.attr("threshold", 0.01)
    unsorted, overlap = first_rows(g, rows, valid.value, -1), node.attr("nms_threshold", 0.5)
    best, across_classes = at_most(g, count, integer(node, "nms_topk", -1)), flag(node, "force_suppress")
    if not 0 < overlap <= 1:
        return unsorted
    rows, is_valid = best_rows(g, rows, scores.value, valid.value, best)
    labels, rest = (Term(g, y) for y in g.ops("Split", 2, rows, [1, 5], axis=2))
    just_below = float(np.nextafter(np.float32(overlap), np.float32(0)))  # an overlap that equals it suppresses
    groups = None if across_classes else labels.op("Squeeze", [2]).value
    kept = survivors(g, part(g, rows, 2, 2, 6), is_valid, overlap=just_below, classes=groups)
    marked = where(Term(g, unsqueeze(g, kept, [2])), labels, -1).op("Concat", rest, axis=2)
    y = where(Term(g, unsqueeze(g, is_valid, [2])), marked, -1)
    if best != count:
        y = y.op("Concat", g.op("Where", np.arange(6) == 0, -1, part(g, unsorted, 1, best, END)), axis=1)
    return g.declare(y.value, g.shape(unsorted))


@mxnet_op("box_nms")
def box_nms(g: Builder, node: Node, x: Value) -> Value:
    """The rows that survive come first, by falling score."""
    first, label_at, limit = integer(node, "coord_start", 2), integer(node, "id_index", -1), integer(node, "topk", -1)
    given, wanted = (node.choice(name, "corner", "center") for name in ("in_format", "out_format"))
    *outer, count, width = g.sizes(x)
    need(limit and 0 <= first <= (g.shape(x)[-1] or math.inf) - 4, "topk cannot be 0, nor the box lie outside a row")
    rows = reshape(g, x, [product(g, outer), count, width])
    scores = Term(g, g.op("Gather", rows, integer(node, "score_index", 1), axis=2))
    valid, background = scores > node.attr("valid_thresh", 0), node.attr("background_id", -1)
    if label_at >= 0:
        valid &= Term(g, g.op("Gather", rows, label_at, axis=2)) != background
    best = at_most(g, count, limit)
    rows, is_valid = best_rows(g, rows, scores.value, valid.value, best)
    boxes, by_class = part(g, rows, 2, first, first + 4), not flag(node, "force_suppress") and label_at >= 0
    corners = boxes if given == "corner" else _as_corners(g, boxes)
    classes = g.op("Gather", rows, label_at, axis=2) if by_class else None
    kept = survivors(g, corners, is_valid, overlap=min(node.attr("overlap_thresh", 0.5), 1), classes=classes)
    if given != wanted:  # a box whose first number is negative is taken for no box, and left as it is
        other = corners if wanted == "corner" else _as_centres(g, boxes)
        boxes = where(Term(g, part(g, boxes, 2, 0, 1)) < 0, boxes, other).value
        rows = g.op("Concat", part(g, rows, 2, 0, first), boxes, part(g, rows, 2, first + 4, END), axis=2)
    missing = 0 if best is count else compute(g, lambda count, best: count - best, count, best)
    return reshape(g, pad_space(g, first_rows(g, rows, kept, -1), [0], [missing], -1, first=1), g.sizes(x))


@mxnet_op("box_decode")
def box_decode(g: Builder, node: Node, offsets: Value, anchors: Value) -> Value:
    is_centred, most = node.choice("format", "center", "corner") == "center", node.attr("clip", -1)
    centres, sizes = halves(g, anchors if is_centred else _as_centres(g, anchors))
    offsets = g.op("Mul", offsets, [float(node.attr(f"std{index}", 1)) for index in range(4)])
    offsets = g.op("Min", offsets, [math.inf, math.inf, most, most]) if most > 0 else offsets
    return decode_boxes(g, offsets, centres=centres, sizes=sizes)


@mxnet_op("box_iou")
def box_iou(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """Of each box in `a` with each in `b`."""
    if node.choice("format", "corner", "center") == "center":
        a, b = _as_corners(g, a), _as_corners(g, b)
    a = unsqueeze(g, a, range(g.rank(a) - 1, g.rank(a) + g.rank(b) - 2))
    (low_a, high_a), (low_b, high_b) = half_terms(g, a), half_terms(g, b)

    def area(low: Term, high: Term) -> Term:
        return larger(high - low, 0).op("ReduceProd", [-1], keepdims=0)

    shared = area(larger(low_a, low_b), smaller(high_a, high_b))
    return where(shared > 0, shared / (area(low_a, high_a) + area(low_b, high_b) - shared), 0).value
