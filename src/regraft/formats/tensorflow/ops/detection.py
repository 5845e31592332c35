"""Boxes: cropping to them, and suppressing those that overlap. A box is (y1, x1, y2, x2)."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import cond, loop
from regraft.graph.formulas import Term, compute, larger, smaller, term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import in_range
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to, full, reshape
from regraft.ops.sizes import Size, entries, fixed, number, product


def _corners(g: Builder, boxes: Value) -> list[Term]:
    return [Term(g, g.op("Gather", boxes, index, axis=-1)) for index in range(4)]


def _sample_places(g: Builder, start: Term, stop: Term, size: Size, count: Size) -> Any:
    """(boxes, count) coordinates. A single sample is taken from the middle."""
    last, steps = (Term(g, g.ints([n])).cast(np.float32) - 1 for n in (size, count))
    start, stop, index = start.op("Unsqueeze", [1]), stop.op("Unsqueeze", [1]), Term(g, count_to(g, count))
    spaced = start * last + index.cast(np.float32) * ((stop - start) * last / steps)
    place = where(steps > 0, spaced, (start + stop) * 0.5 * last)
    inside = (place >= 0) & (place <= last)
    return where(inside, place, 0), inside


@tensorflow_op("CropAndResize")
def crop_and_resize(g: Builder, node: Node, image: Value, boxes: Value, images: Value, size: Value) -> Value:
    batch, height, width, channels = g.sizes(ranked(g, image, 4))
    rows, columns = entries(g, size, 2)
    y1, x1, y2, x2 = _corners(g, ranked(g, boxes, 2))
    y, y_inside = (t.op("Unsqueeze", [2]) for t in _sample_places(g, y1, y2, height, rows))
    x, x_inside = (t.op("Unsqueeze", [1]) for t in _sample_places(g, x1, x2, width, columns))
    pixels = Term(g, reshape(g, g.cast(image, np.float32), [product(g, [batch, height, width]), channels]))
    first_row = (
        Term(g, in_range(g, ranked(g, images, 1), batch, "a box index")).cast(np.int64).op("Unsqueeze", [1, 2]) * height
    )

    def at(row: Term, column: Term) -> Term:
        return pixels.op("Gather", (first_row + row.cast(np.int64)) * width + column.cast(np.int64))

    def between(place: Term, read: Any) -> Any:
        low, high = read(place.op("Floor")), read(place.op("Ceil"))
        return low + (high - low) * (place - place.op("Floor")).op("Unsqueeze", [3])

    if node.choice("method", "bilinear", "nearest") == "nearest":
        crops = at((y + 0.5).op("Floor"), (x + 0.5).op("Floor"))
    else:
        crops = between(y, lambda row: between(x, lambda column: at(row, column)))
    crops = where((y_inside & x_inside).op("Unsqueeze", [3]), crops, node.attr("extrapolation_value", 0.0))
    return g.declare(crops.value, fixed([g.size(boxes, 0), rows, columns, channels]))


def _survivors(g: Builder, boxes: Value, scores: Value, most: Size, *thresholds: Value) -> Value:
    """Rows of (batch, class, box), from boxes (batch, box, 4) and scores (batch, class, box)."""
    boxes, scores, *limits = (g.cast(x, np.float32) for x in (boxes, scores, *thresholds))
    found = g.op("NonMaxSuppression", boxes, scores, g.ints([most]), *(g.op("Reshape", x, [1]) for x in limits))
    return g.declare(found, (None, 3))


def _soft_survivors(g: Builder, boxes: Value, scores: Value, most: Size, least: Value, sigma: Value) -> list[Value]:
    """Take the best box, lower the scores of those that overlap it, and repeat."""
    y1, x1, y2, x2 = _corners(g, boxes)
    sides = [(smaller(a, b), larger(a, b)) for a, b in ((y1, y2), (x1, x2))]
    area = (sides[0][1] - sides[0][0]) * (sides[1][1] - sides[1][0])
    index = Term(g, count_to(g, g.size(scores, 0)))

    def more(state: list[Value]) -> Any:
        left, chosen = Term(g, state[0]), Term(g, state[1])
        return ((chosen.op("Size") < most) & (left.op("ReduceMax", keepdims=0) > least)).value

    def take(state: list[Value]) -> list[Value]:
        left, chosen, kept = (Term(g, x) for x in state)
        best = left.op("ArgMax", axis=0)
        tall, wide = (larger(smaller(b, b.op("Gather", best)) - larger(a, a.op("Gather", best)), 0) for a, b in sides)
        overlap = where(tall * wide > 0, tall * wide / (area + area.op("Gather", best) - tall * wide), 0)
        lowered = where((index == best) | (left <= least), -np.inf, left * (overlap * overlap * -0.5 / sigma).op("Exp"))
        grown = chosen.op("Concat", best, axis=0), kept.op("Concat", left.op("Gather", best), axis=0)
        return [lowered.value, *(x.value for x in grown)]

    return loop(g, [scores, g.constant([], np.int64), g.constant([], g.dtype(scores))], more, take)[1:]


@tensorflow_op("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def suppress(g: Builder, node: Node, boxes: Value, scores: Value, limit: Value, *settings: Value) -> list[Value]:
    """`settings` are the thresholds of overlap and of score, and the sigma of soft suppression, as far as they go."""
    settings = settings or (g.constant(node.attr("iou_threshold", 0.5)),)
    boxes, scores, most = ranked(g, boxes, 2), ranked(g, scores, 1), number(g, limit)

    def hard() -> list[Value]:
        found = _survivors(g, g.op("Unsqueeze", boxes, [0]), g.op("Unsqueeze", scores, [0, 1]), most, *settings[:2])
        chosen = g.op("Gather", found, 2, axis=1)
        return [chosen, g.op("Gather", scores, chosen)]

    if node.op == "NonMaxSuppressionV5":
        soft = g.op("Greater", settings[2], 0)
        results = cond(g, soft, lambda: _soft_survivors(g, boxes, scores, most, *settings[1:]), hard)
    else:
        results = hard()[:1]
    count = g.size(results[0], 0)
    if node.attr("pad_to_max_output_size", False):
        pads = g.ints([0, compute(g, lambda most, count: most - count, most, count)])
        results = [g.declare(g.op("Pad", x, pads), fixed([most])) for x in results]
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
    found = _survivors(g, reshape(g, boxes, [lists, count, 4]), scores, most, *thresholds)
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
