"""Detection heads, and the boxes and scores that Darknet decodes from them.

A head's result has its input's shape, with each anchor's fields as consecutive channels. Decoded rows go by head, then
by cell, then by anchor. A box is its centre, width and height, as fractions of the image.
"""

from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import Layer
from regraft.formats.darknet.ops.activations import tree_softmax
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.padding import pad_space
from regraft.ops.resize import real_range
from regraft.ops.shapes import flatten, reshape
from regraft.ops.sizes import Size, product
from regraft.ops.slicing import END, part


def _mask(layer: Layer) -> Sequence[int]:
    return (layer.kind != "region" and layer.integers("mask")) or range(layer.count("num"))


def _box_fields(layer: Layer) -> int:
    return layer.integer("coords", 4, least=4) if layer.kind == "region" else 4 if layer.kind == "yolo" else 8


def _by_anchor(g: Builder, layer: Layer, x: Value) -> Term:
    """(batch, anchors, fields, height, width)"""
    anchors, fields = len(_mask(layer)), _box_fields(layer) + 1 + layer.count("classes", 20)
    if anchors * fields != layer.shape.channels:
        raise RegraftError(
            f"it needs {anchors} anchors of {fields} channels each, and is given {layer.shape.channels} channels",
            f"the layer before it must have filters={anchors * fields}",
        )
    batch, _, *plane = g.sizes(x)
    return Term(g, reshape(g, x, [batch, anchors, fields, *plane]))


def _cut(x: Term, start: int, stop: int = END, step: int = 1, axis: int = 2) -> Term:
    return Term(x.g, part(x.g, x.value, axis, start, stop, step))


def _joined(g: Builder, fields: Sequence[Term], like: Value) -> Value:
    return reshape(g, g.op("Concat", *(field.value for field in fields), axis=2), g.sizes(like))


def _stretched(layer: Layer, centres: Term) -> Term:
    scale = layer.real("scale_x_y", 1)
    return centres if scale == 1 else centres * scale - 0.5 * (scale - 1)


@darknet_layer("yolo")
def yolo(g: Builder, layer: Layer, x: Value) -> Value:
    fields = _by_anchor(g, layer, x)
    centres, sizes, scores = _cut(fields, 0, 2), _cut(fields, 2, 4), _cut(fields, 4)
    if not layer.integer("new_coords"):
        centres, scores = centres.op("Sigmoid"), scores.op("Sigmoid")
    return _joined(g, [_stretched(layer, centres), sizes, scores], x)


@darknet_layer("Gaussian_yolo")
def gaussian_yolo(g: Builder, layer: Layer, x: Value) -> Value:
    """Each of a box's four numbers is followed by its uncertainty."""
    fields = _by_anchor(g, layer, x)
    squashed, pieces = fields.op("Sigmoid"), []
    for at in (0, 2):
        pieces += [_stretched(layer, _cut(squashed, at, at + 1)), _cut(squashed, at + 1, at + 2)]
    return _joined(g, [*pieces, _cut(fields, 4, 5), _cut(squashed, 5, 6), _cut(fields, 6, 7), _cut(squashed, 7)], x)


@darknet_layer("region")
def region(g: Builder, layer: Layer, x: Value) -> Value:
    """With `background`, one more class takes the place of the objectness."""
    fields, coords = _by_anchor(g, layer, x), _box_fields(layer)
    is_softmax, has_background = layer.tree or layer.integer("softmax"), layer.integer("background")
    first = coords if has_background and is_softmax and not layer.tree else coords + 1
    objectness, classes = _cut(fields, coords, first), _cut(fields, first)
    kept = [] if first == coords else [objectness if has_background else objectness.op("Sigmoid")]
    classes = Term(g, tree_softmax(g, classes.value, layer.tree, 2)) if is_softmax else classes.op("Sigmoid")
    return _joined(g, [_cut(fields, 0, 2).op("Sigmoid"), _cut(fields, 2, coords), *kept, classes], x)


def _first_yolo_parts(g: Builder, layer: Layer, x: Value) -> list[Term]:
    """The classes, the objectness and the boxes, each as (batch, cells, values)."""
    cells, anchors = layer.count("side", 7) ** 2, layer.count("num")
    widths = [layer.count("classes"), anchors, anchors * layer.count("coords")]
    rows = g.declare(flatten(g, x), (None, cells * sum(widths)))
    pieces = zip(g.ops("Split", 3, rows, [cells * width for width in widths], axis=1), widths, strict=True)
    return [Term(g, reshape(g, piece, [g.size(x, 0), cells, width])) for piece, width in pieces]


@darknet_layer("detection")
def first_yolo(g: Builder, layer: Layer, x: Value) -> Value:
    classes, *others = _first_yolo_parts(g, layer, x)
    if not layer.integer("softmax"):
        return x
    rows = (flatten(g, piece.value) for piece in (classes.op("Softmax", axis=2), *others))
    return reshape(g, g.op("Concat", *rows, axis=1), g.sizes(x))


def decode(g: Builder, heads: Sequence[Layer], results: Sequence[Value], image: Sequence[Size]) -> list[Value]:
    """Boxes and scores, from the heads' results for an input whose height and width are `image`."""
    decoded = []
    for head, x in zip(heads, results, strict=True):
        centres, sizes, scores = _first_yolo(g, head, x) if head.kind == "detection" else _anchored(g, head, x, image)
        batch, *cells, classes = g.sizes(scores.value)
        boxes, count = centres.op("Concat", sizes, axis=-1), product(g, cells)
        decoded.append((reshape(g, boxes.value, [batch, count, 4]), reshape(g, scores.value, [batch, count, classes])))
    return [g.op("Concat", *pieces, axis=1) for pieces in zip(*decoded, strict=True)]


def _centres(g: Builder, offsets: Term, height: Size, width: Size) -> Term:
    """`offsets` are (batch, height, width, anchors, 2), each within its own cell."""
    columns = real_range(g, width).op("Unsqueeze", [1, 2]) * np.array([1, 0], np.float32)
    rows = real_range(g, height).op("Unsqueeze", [1, 2, 3]) * np.array([0, 1], np.float32)
    return (offsets + columns + rows) / g.cast(g.ints([width, height]), np.float32)


def _first_yolo(g: Builder, layer: Layer, x: Value) -> tuple[Term, Term, Term]:
    side, batch = layer.count("side", 7), g.size(x, 0)
    classes, objectness, boxes = _first_yolo_parts(g, layer, x)
    boxes = Term(g, reshape(g, boxes.value, [batch, side, side, layer.count("num"), 4]))
    centres, sizes = _centres(g, _cut(boxes, 0, 2, axis=4), side, side), _cut(boxes, 2, axis=4)
    scores = objectness.op("Unsqueeze", [3]) * classes.op("Unsqueeze", [2])
    return centres, sizes * sizes if layer.integer("sqrt") else sizes, scores


def _anchored(g: Builder, layer: Layer, x: Value, image: Sequence[Size]) -> tuple[Term, Term, Term]:
    fields = Term(g, g.transpose(_by_anchor(g, layer, x).value, [0, 3, 4, 1, 2]))
    (height, width), coords, step = g.sizes(x)[2:], _box_fields(layer), 2 if layer.kind == "Gaussian_yolo" else 1
    centres = _centres(g, _cut(fields, 0, 2 * step, step, axis=4), height, width)
    sizes = _cut(fields, 2 * step, 4 * step, step, axis=4)
    sizes = sizes * sizes * 4 if layer.kind == "yolo" and layer.integer("new_coords") else sizes.op("Exp")
    unit = [width, height] if layer.kind == "region" else image[::-1]  # a region's anchors count cells, not pixels
    sizes = sizes * _anchors(layer) / g.cast(g.ints(unit), np.float32)
    scores = _along_paths(_cut(fields, coords + 1, axis=4), layer.tree)
    if layer.kind != "region" or not layer.integer("background"):
        scores *= _cut(fields, coords, coords + 1, axis=4)
    if layer.kind == "Gaussian_yolo":
        scores *= 1 - _cut(fields, 1, 8, 2, axis=4).op("ReduceMean", [4])
        if shift := {"left_top": 0.5, "right_bottom": -0.5}.get(layer.text("yolo_point")):
            centres += sizes * shift
    return centres, sizes, scores


def _anchors(layer: Layer) -> Array:
    sides = layer.reals("anchors")
    if not all(0 <= index < min(len(sides) // 2, layer.count("num")) for index in _mask(layer)):
        raise RegraftError(f"{layer.place} uses more anchors than it lists")
    return np.array([sides[2 * index : 2 * index + 2] for index in _mask(layer)], np.float32)


def _along_paths(classes: Term, parents: Sequence[int]) -> Term:
    """Multiply each class's probability by those of its ancestors. Each round doubles the length of the paths."""
    ancestors = np.array([*parents, -1])
    while (ancestors >= 0).any():
        with_one = pad_space(classes.g, classes.value, [0], [1], 1.0, first=4)
        classes *= classes.g.op("Gather", with_one, ancestors[:-1] % len(ancestors), axis=4)
        ancestors = ancestors[ancestors]
    return classes
