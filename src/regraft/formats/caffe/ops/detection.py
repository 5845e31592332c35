"""SSD's PriorBox and DetectionOutput, as in the fork that SSD was published with."""

import math

import numpy as np

from regraft.core.text import shape_text
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_images, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.detection import decode_boxes, halves, survivors
from regraft.ops.resize import real_range
from regraft.ops.shapes import flatten, full_like
from regraft.ops.sizes import Size, product


@caffe_layer("PriorBox")
def prior_box(g: Builder, layer: LayerNode, features: Value, image: Value) -> Value:
    """(1, 2, 4 * priors): the corners of the priors as fractions of the image, and then their variances."""
    p = layer.prior_box_param
    require_images(g, features)
    require_images(g, image)
    require(len(p.variance) in (0, 1, 4), "it needs one variance or four")
    cells = g.sizes(features)[:1:-1]
    extent = g.cast(g.ints(_width_and_height(p, "img_size", "img") or g.sizes(image)[:1:-1]), FLOAT)
    given_step = _width_and_height(p, "step", "step")
    step = g.constant(given_step, FLOAT) if given_step else g.op("Div", extent, g.cast(g.ints(cells), FLOAT))
    across, down = ((real_range(g, n) + p.offset).value for n in cells)
    grid = g.op(
        "Add",
        g.op("Mul", reshape(g, across, [1, -1, 1, 1, 1]), [1.0, 0.0]),
        g.op("Mul", reshape(g, down, [-1, 1, 1, 1, 1]), [0.0, 1.0]),
    )
    reaches = np.array(_box_sizes(p), FLOAT)[:, None, :] * np.array([[-0.5], [0.5]], FLOAT)
    corners = g.op("Div", g.op("Add", g.op("Mul", grid, step), reaches), extent)  # (down, across, prior, corner, xy)
    if p.clip:
        corners = g.op("Min", g.op("Max", corners, 0.0), 1.0)
    count = product(g, [*cells, len(reaches)])
    variances = g.op("Tile", np.resize(np.array(p.variance or [0.1], FLOAT), 4), g.ints([count]))
    priors = g.op("Concat", reshape(g, corners, [1, 1, -1]), reshape(g, variances, [1, 1, -1]), axis=1)
    known = g.known(priors)
    return priors if known is None else g.constant(known)


def _width_and_height(p: Settings, name: str, stem: str) -> list[float]:
    """Empty if they are not given."""
    if f"{stem}_h" in p or f"{stem}_w" in p:
        require(name not in p, f"it has both {name} and {stem}_h or {stem}_w")
        pair = [p.get(f"{stem}_w", 0), p.get(f"{stem}_h", 0)]
    else:
        pair = p.all(name)[:1] * 2
    require(all(size > 0 for size in pair), f"{name}, or {stem}_h and {stem}_w, must be positive")
    return pair


def _box_sizes(p: Settings) -> list[tuple[float, float]]:
    """Widths and heights at one position. The fork cuts `min_size` and `max_size` to whole numbers."""
    require(p.min_size and min(p.min_size + p.max_size + p.aspect_ratio) > 0, "it needs a min_size, and positive sizes")
    require(len(p.max_size) in (0, len(p.min_size)), "it needs one max_size for each min_size, or none")
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    boxes: list[tuple[float, float]] = []
    for index, least in enumerate(map(int, p.min_size)):
        sides = [least, *(math.sqrt(least * int(most)) for most in p.max_size[index : index + 1])]
        boxes += [(side, side) for side in sides]
        boxes += [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios[1:]]
    return boxes


@caffe_layer("DetectionOutput")
def detection_output(g: Builder, layer: LayerNode, offsets: Value, confidences: Value, priors: Value) -> Value:
    """(1, 1, found, 7): image, label, score and corners, ordered by image, then label, then falling score."""
    p = layer.detection_output_param
    require(p.num_classes <= 1 << 20, "num_classes is too large")
    labels = [label for label in range(p.num_classes) if label != p.background_label_id]
    require(labels, "num_classes leaves no class but the background")
    require(g.rank(priors) >= 3, f"the priors cannot have the shape {shape_text(g.shape(priors))}")
    batch, anchors = g.size(offsets, 0), g.op("Div", g.size(priors, 2), 4)
    scores = g.transpose(reshape(g, confidences, [batch, anchors, p.num_classes]), [0, 2, 1])
    scores, boxes = g.op("Gather", scores, labels, axis=1), _decode(g, p, offsets, priors, anchors)
    if p.clip:
        boxes = g.op("Clip", boxes, 0.0, 1.0)
    if not p.share_location:
        boxes = g.op("Gather", boxes, labels, axis=1)

    # From here on each class of each image has the same number of candidates, the best first.
    best = _at_most(g, anchors, p.nms_param.top_k)
    scores, order = g.ops("TopK", 2, scores, g.ints([best]), axis=2)
    grid = [batch, len(labels), best]
    picks = g.op("Expand", g.op("Unsqueeze", order, [3]), g.ints([*grid, 4]))
    boxes = g.op("GatherElements", g.op("Expand", boxes, g.ints([batch, len(labels), anchors, 4])), picks, axis=2)
    kept = _survivors(g, p, reshape(g, boxes, [-1, best, 4]), reshape(g, scores, [-1, best]))
    if p.keep_top_k >= 0:
        kept = _best_of_image(g, reshape(g, kept, [batch, -1]), flatten(g, scores), p.keep_top_k)

    images = real_range(g, batch).value
    tags = [reshape(g, images, [-1, 1, 1, 1]), g.constant(np.array(labels, FLOAT).reshape(-1, 1, 1))]
    columns = [g.op("Expand", tag, g.ints([*grid, 1])) for tag in tags]
    table = g.op("Concat", *columns, g.op("Unsqueeze", scores, [3]), boxes, axis=3)
    found = g.op("Squeeze", g.op("NonZero", reshape(g, kept, [-1])), [0])
    rows = g.op("Gather", reshape(g, table, [-1, 7]), found)
    return g.op("Unsqueeze", _or_blanks(g, rows, images), [0, 1])


def _at_most(g: Builder, size: Size, limit: int) -> Size:
    """A negative limit is none."""
    require(limit != 0, "top_k and keep_top_k cannot be 0")
    return size if limit < 0 else g.op("Min", size, limit)


def _decode(g: Builder, p: Settings, offsets: Value, priors: Value, anchors: Size) -> Value:
    """Corners as (images, classes or 1, priors, 4)."""
    pair = reshape(g, g.op("Gather", priors, 0), [2, anchors, 4])
    corners, variances = g.op("Gather", pair, 0), g.op("Gather", pair, 1)
    offsets = reshape(g, offsets, [g.size(offsets, 0), anchors, 1 if p.share_location else p.num_classes, 4])
    offsets = g.transpose(offsets, [0, 2, 1, 3])
    if not p.variance_encoded_in_target:
        offsets = g.op("Mul", offsets, variances)
    if p.code_type == "CORNER":
        return g.op("Add", corners, offsets)
    low, high = halves(g, corners)
    size = g.op("Sub", high, low)
    if p.code_type == "CORNER_SIZE":
        return g.op("Add", corners, g.op("Mul", offsets, g.op("Concat", size, size, axis=1)))
    return decode_boxes(g, offsets, centres=g.op("Mul", g.op("Add", low, high), 0.5), sizes=size)


def _survivors(g: Builder, p: Settings, boxes: Value, scores: Value) -> Value:
    """A mask of the candidates that pass the threshold and are not suppressed. Each row is one class of one image."""
    overlap = p.nms_param.nms_threshold
    require(0 <= overlap <= 1, "nms_threshold must be from 0 to 1")
    require(p.nms_param.eta == 1 or overlap <= 0.5, "an nms_threshold that adapts (eta) has no form in ONNX")
    passing = g.op("Greater", scores, p.get("confidence_threshold", float(np.finfo(FLOAT).min)))
    return survivors(g, boxes, passing, overlap=overlap)


def _best_of_image(g: Builder, kept: Value, scores: Value, limit: int) -> Value:
    count = g.ints([_at_most(g, g.size(scores, 1), limit)])
    _, places = g.ops("TopK", 2, g.op("Where", kept, scores, -math.inf), count, axis=1)
    best = g.op("ScatterElements", full_like(g, scores, 0), places, g.cast(full_like(g, places, 1), FLOAT), axis=1)
    return g.op("And", kept, g.op("Greater", best, 0))


def _or_blanks(g: Builder, rows: Value, images: Value) -> Value:
    """If nothing at all is found, each image gets one row of its number and six times -1."""
    blanks = g.op("Pad", g.op("Unsqueeze", images, [1]), [0, 0, 0, 6], -1.0)
    wanted = g.op("Mul", g.cast(g.op("Equal", g.size(rows, 0), 0), np.int64), g.size(images, 0))
    return g.declare(g.op("Concat", rows, g.op("Slice", blanks, [0], g.ints([wanted]), [0]), axis=0), (None, 7))
