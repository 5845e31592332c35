"""Boxes: decoding them, cropping to them, and suppressing those that overlap. A box is (y1, x1, y2, x2)."""

from collections.abc import Callable

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import cond, loop
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.ops.checks import in_range
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to, full, reshape
from regraft.ops.sizes import Size, entries, fixed, product


def halves(g: Builder, boxes: Value) -> list[Value]:
    return g.ops("Split", 2, boxes, [2, 2], axis=g.rank(boxes) - 1)


def decode_boxes(g: Builder, offsets: Value, *, centres: Value, sizes: Value) -> Value:
    """The first two offsets move an anchor's centre by fractions of its size, and the others scale that by exp."""
    shift, growth = (Term(g, half) for half in halves(g, offsets))
    centre, reach = shift * sizes + centres, growth.op("Exp") * sizes * 0.5
    return (centre - reach).op("Concat", centre + reach, axis=g.rank(offsets) - 1).value


def _corners(g: Builder, boxes: Value) -> list[Term]:
    return [Term(g, g.op("Gather", boxes, index, axis=-1)) for index in range(4)]


def _sample_places(g: Builder, start: Term, stop: Term, size: Size, count: Size) -> tuple[Term, Term]:
    """(boxes, count) coordinates. A single sample is taken from the middle."""
    last, steps = (Term(g, g.ints([n])).cast(np.float32) - 1 for n in (size, count))
    start, stop, index = start.op("Unsqueeze", [1]), stop.op("Unsqueeze", [1]), Term(g, count_to(g, count))
    spaced = start * last + index.cast(np.float32) * ((stop - start) * last / steps)
    place = where(steps > 0, spaced, (start + stop) * 0.5 * last)
    inside = (place >= 0) & (place <= last)
    return where(inside, place, 0), inside


def crop_and_resize(
    g: Builder, image: Value, boxes: Value, images: Value, size: Value, *, nearest: bool, fill: float
) -> Value:
    """Channels come last. `boxes` are fractions of an image, and `images` says of which. Outside it lies `fill`."""
    batch, height, width, channels = g.sizes(ranked(g, image, 4))
    rows, columns = entries(g, size, 2)
    y1, x1, y2, x2 = _corners(g, ranked(g, boxes, 2))
    y, y_inside = (t.op("Unsqueeze", [2]) for t in _sample_places(g, y1, y2, height, rows))
    x, x_inside = (t.op("Unsqueeze", [1]) for t in _sample_places(g, x1, x2, width, columns))
    pixels = Term(g, reshape(g, g.cast(image, np.float32), [product(g, [batch, height, width]), channels]))
    images = in_range(g, ranked(g, images, 1), batch, "a box index")
    first_row = Term(g, images).cast(np.int64).op("Unsqueeze", [1, 2]) * height

    def at(row: Term, column: Term) -> Term:
        return pixels.op("Gather", (first_row + row.cast(np.int64)) * width + column.cast(np.int64))

    def between(place: Term, read: Callable[[Term], Term]) -> Term:
        low, high = read(place.op("Floor")), read(place.op("Ceil"))
        return low + (high - low) * (place - place.op("Floor")).op("Unsqueeze", [3])

    if nearest:
        crops = at((y + 0.5).op("Floor"), (x + 0.5).op("Floor"))
    else:
        crops = between(y, lambda row: between(x, lambda column: at(row, column)))
    crops = where((y_inside & x_inside).op("Unsqueeze", [3]), crops, fill)
    return g.declare(crops.value, fixed([g.size(boxes, 0), rows, columns, channels]))


def suppress_in_batches(g: Builder, boxes: Value, scores: Value, most: Size, *thresholds: Value) -> Value:
    """Non-maximum suppression, with thresholds of overlap and then of score.

    It gives rows of (batch, class, box), from boxes (batch, box, 4) and scores (batch, class, box).
    """
    boxes, scores, *limits = (g.cast(x, np.float32) for x in (boxes, scores, *thresholds))
    found = g.op("NonMaxSuppression", boxes, scores, g.ints([most]), *(g.op("Reshape", x, [1]) for x in limits))
    return g.declare(found, (None, 3))


def suppress(g: Builder, boxes: Value, scores: Value, most: Size, *thresholds: Value) -> Value:
    """The same for one list of boxes. It gives the indices of those that are kept."""
    boxes, scores = g.op("Unsqueeze", ranked(g, boxes, 2), [0]), g.op("Unsqueeze", ranked(g, scores, 1), [0, 1])
    return g.op("Gather", suppress_in_batches(g, boxes, scores, most, *thresholds), 2, axis=1)


def _falling(g: Builder, flags: Value) -> Value:
    """For (batch, rows) of booleans, keys that fall along the rows down to 1, and are 0 where a flag is false."""
    count = g.size(flags, 1)
    return where(Term(g, flags), (-Term(g, count_to(g, count)) + count).cast(np.float32), 0).value


def best_rows(g: Builder, rows: Value, scores: Value, valid: Value, count: Size) -> tuple[Value, Value]:
    """Of (batch, rows, columns), the `count` best by falling score, `valid` ones first, and which are valid."""
    _, order = g.ops("TopK", 2, g.op("Where", valid, scores, -np.inf), g.ints([count]), axis=1)
    order = g.declare(order, fixed([g.size(rows, 0), count]))
    places = g.op("Expand", g.op("Unsqueeze", order, [2]), g.ints([1, 1, g.size(rows, 2)]))
    return g.op("GatherElements", rows, places, axis=1), g.op("GatherElements", valid, order, axis=1)


def first_rows(g: Builder, rows: Value, kept: Value, blank: float) -> Value:
    """Move the rows that are `kept` to the top, in their order, and fill the others with `blank`."""
    moved, is_kept = best_rows(g, rows, _falling(g, kept), kept, g.size(rows, 1))
    return g.op("Where", g.op("Unsqueeze", is_kept, [2]), moved, blank)


def survivors(
    g: Builder, boxes: Value, valid: Value, *, overlap: float, classes: Value | None = None, most: int | None = None
) -> Value:
    """Which `valid` ones of (batch, boxes, 4) no earlier survivor of their class overlaps by more than `overlap`.

    At most `most` of a class survive. A box that is inside out overlaps nothing, where ONNX would turn it round.
    """
    if not 0 <= overlap <= 1:
        raise RegraftError(f"the threshold of overlap must be from 0 to 1, and is {overlap}")
    (batch, count, _), (low, high) = g.sizes(boxes), halves(g, boxes)
    boxes, scores = g.op("Concat", low, g.op("Max", low, high), axis=2), g.op("Unsqueeze", _falling(g, valid), [1])
    if classes is not None:
        whole = g.cast(g.op("Where", valid, classes, 0), np.int64)
        present = ranked(g, g.op("Unique", whole), 1)
        own = g.op("Equal", g.op("Unsqueeze", whole, [1]), g.op("Unsqueeze", present, [1]))
        scores = g.op("Where", own, scores, 0)
    found = suppress_in_batches(g, boxes, scores, most or count, g.constant(float(overlap)), g.constant(0.5))
    places = g.op("Gather", found, [0, 2], axis=1)
    ones = full(g, [g.size(found, 0)], 1, np.dtype(np.float32))
    return g.op("Greater", g.op("ScatterND", full(g, [batch, count], 0, g.dtype(ones)), places, ones), 0)


def suppress_with_scores(
    g: Builder,
    boxes: Value,
    scores: Value,
    most: Size,
    overlap: Value,
    least: Value,
    sigma: Value,
    *,
    drops_when_soft: bool,
) -> list[Value]:
    """The indices and the scores of the boxes that are kept. The suppression is soft if `sigma` is over 0."""

    def hard() -> list[Value]:
        chosen = suppress(g, boxes, scores, most, overlap, least)
        return [chosen, g.op("Gather", scores, chosen)]

    def soft() -> list[Value]:
        return _suppress_softly(g, boxes, scores, most, least, sigma, overlap if drops_when_soft else None)

    return cond(g, g.op("Greater", sigma, 0), soft, hard)


def _suppress_softly(
    g: Builder, boxes: Value, scores: Value, most: Size, least: Value, sigma: Value, limit: Value | None
) -> list[Value]:
    """Take the best box, lower the scores of those that overlap it, and repeat. It gives indices and scores.

    A box whose overlap is over `limit` is dropped.
    """
    y1, x1, y2, x2 = _corners(g, boxes)
    sides = [(smaller(a, b), larger(a, b)) for a, b in ((y1, y2), (x1, x2))]
    area = (sides[0][1] - sides[0][0]) * (sides[1][1] - sides[1][0])
    index = Term(g, count_to(g, g.size(scores, 0)))

    def more(state: list[Value]) -> Value:
        left, chosen = Term(g, state[0]), Term(g, state[1])
        return ((chosen.op("Size") < most) & (left.op("ReduceMax", keepdims=0) > least)).value

    def take(state: list[Value]) -> list[Value]:
        left, chosen, kept = (Term(g, x) for x in state)
        best = left.op("ArgMax", axis=0)
        tall, wide = (larger(smaller(b, b.op("Gather", best)) - larger(a, a.op("Gather", best)), 0) for a, b in sides)
        overlap = where(tall * wide > 0, tall * wide / (area + area.op("Gather", best) - tall * wide), 0)
        spent = (index == best) | (left <= least)
        spent = spent if limit is None else spent | (overlap > limit)
        lowered = where(spent, -np.inf, left * (overlap * overlap * -0.5 / sigma).op("Exp"))
        grown = chosen.op("Concat", best, axis=0), kept.op("Concat", left.op("Gather", best), axis=0)
        return [lowered.value, *(x.value for x in grown)]

    return loop(g, [scores, g.constant([], np.int64), g.constant([], g.dtype(scores))], more, take)[1:]
