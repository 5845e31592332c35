"""The geometry of `tf.image` and `keras.ops.image`: resizing, cropping, flipping, edges and boxes."""

import functools
from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.formats.keras.ops import resizing
from regraft.formats.keras.ops.functions.arguments import chosen, layout_of, operand, shape_of, size_of, tensor
from regraft.formats.keras.ops.functions.elementwise import saturate_cast
from regraft.formats.keras.ops.functions.graph_ops import graph_op
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.ops.resizing import on_images, resize_images
from regraft.formats.keras.reading.network import Json, Version
from regraft.formats.keras.reading.values import FLOAT
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller
from regraft.ops.layout import CHANNELS_LAST
from regraft.ops.padding import pad
from regraft.ops.resize import image_size, real_size
from regraft.ops.shapes import swap_axes
from regraft.ops.sizes import Size
from regraft.ops.slicing import END, part, reverse

_V1_RESIZES = {"bilinear": "Bilinear", "nearest_neighbor": "NearestNeighbor", "bicubic": "Bicubic", "area": "Area"}


def _on_batch(function: Function) -> Function:
    """The function's first argument may also be one image."""

    @functools.wraps(function)
    def on_either(g: Builder, x: Value, *args: Json, **kwargs: Json) -> Value:
        return on_images(g, x, CHANNELS_LAST, lambda batch: tensor(g, function(g, batch, *args, **kwargs)))

    return on_either


def _fitted(g: Builder, x: Value, sizes: Sequence[Size]) -> list[Size]:
    """The largest sizes within `sizes` that keep the aspect."""
    old = [real_size(g, size) for size in g.sizes(x)[1:3]]
    scale = smaller(*(real_size(g, new) / own for new, own in zip(sizes, old, strict=True)))
    return [size_of(g, (scale * own).op("Round")) for own in old]


@tf_function("image.resize")
@_on_batch
def resize(
    g: Builder,
    x: Value,
    size: Json,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    sizes = image_size(g, shape_of(g, size))
    return resize_images(g, x, _fitted(g, x, sizes) if preserve_aspect_ratio else sizes, method, antialias)


def _old_resize(
    op: str, g: Builder, x: Value, size: Json, align_corners: bool = False, half_pixel_centers: bool = False
) -> list[Value]:
    return graph_op(g, op, x, shape_of(g, size), align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@tf_function("compat.v1.image.resize_images", "compat.v1.image.resize")
@_on_batch
def old_resize(
    g: Builder, x: Value, size: Json, method: Json = 0, align_corners: bool = False, preserve_aspect_ratio: bool = False
) -> Value:
    sizes = image_size(g, shape_of(g, size))
    sizes = _fitted(g, x, sizes) if preserve_aspect_ratio else sizes
    names = ["bilinear", "nearest", "bicubic", "area"]
    op = list(_V1_RESIZES.values())[names.index(method) if method in names else chosen("method", method, 0, 1, 2, 3)]
    return x if sizes == g.sizes(x)[1:3] else _old_resize(f"Resize{op}", g, x, g.ints(sizes), align_corners)[0]


def _place(g: Builder, x: Value, starts: Sequence[Size], sizes: Sequence[Size]) -> Value:
    """On a black image of `sizes`."""
    axes = zip(starts, sizes, g.sizes(x)[1:3], strict=True)
    sides = [side for at, new, old in axes for side in (at, compute(g, lambda a, b, c: a - b - c, new, at, old))]
    return pad(g, x, g.op("Reshape", g.ints([0, 0, *sides, 0, 0]), [4, 2]))


@tf_function("image.pad_to_bounding_box")
@_on_batch
def pad_to_box(
    g: Builder, x: Value, offset_height: Json, offset_width: Json, target_height: Json, target_width: Json
) -> Value:
    box = [size_of(g, n) for n in (offset_height, offset_width, target_height, target_width)]
    return _place(g, x, box[:2], box[2:])


@tf_function("image.crop_to_bounding_box")
@_on_batch
def crop_to_box(
    g: Builder, x: Value, offset_height: Json, offset_width: Json, target_height: Json, target_width: Json
) -> Value:
    box = [size_of(g, n) for n in (offset_height, offset_width, target_height, target_width)]
    return resizing.crop(g, x, box[:2], box[2:])


@tf_function("image.resize_with_crop_or_pad")
@_on_batch
def crop_or_pad(g: Builder, x: Value, target_height: Json, target_width: Json) -> Value:
    sizes = [size_of(g, target_height), size_of(g, target_width)]
    kept = [compute(g, smaller, *pair) for pair in zip(sizes, g.sizes(x)[1:3], strict=True)]
    return _place(g, resizing.crop_centre(g, x, kept), resizing.margins(g, sizes, kept), sizes)


@tf_function("image.resize_with_pad")
@_on_batch
def resize_with_pad(
    g: Builder, x: Value, target_height: Json, target_width: Json, method: str = "bilinear", antialias: bool = False
) -> Value:
    sizes = [size_of(g, target_height), size_of(g, target_width)]
    old, new = ([real_size(g, size) for size in side] for side in (g.sizes(x)[1:3], sizes))
    inner = [own / larger(old[0] / new[0], old[1] / new[1]) for own in old]
    starts = [size_of(g, larger(((whole - own) / 2).op("Floor"), 0)) for whole, own in zip(new, inner, strict=True)]
    return _place(
        g, resize_images(g, x, [size_of(g, own.op("Floor")) for own in inner], method, antialias), starts, sizes
    )


@tf_function("image.central_crop")
@_on_batch
def central_crop(g: Builder, x: Value, central_fraction: float) -> Value:
    for axis in (1, 2):
        size = operand(g, g.size(x, axis), np.float64)
        start = size_of(g, (size - size * central_fraction) / 2)
        x = part(g, x, axis, start, compute(g, lambda whole, cut: whole - cut, g.size(x, axis), start))
    return x


def _step(g: Builder, x: Value, axis: int) -> Term:
    return Term(g, part(g, x, axis, 1, END)) - part(g, x, axis, 0, -1)


@tf_function("image.image_gradients")
def gradients(g: Builder, x: Value) -> list[Value]:
    return [_place(g, _step(g, x, axis).value, [0, 0], g.sizes(x)[1:3]) for axis in (1, 2)]


@tf_function("image.total_variation")
def total_variation(g: Builder, x: Value) -> Term:
    down, across = (abs(_step(g, x, axis)).op("ReduceSum", [-3, -2, -1], keepdims=0) for axis in (-3, -2))
    return down + across


@tf_function("image.sobel_edges")
def sobel_edges(g: Builder, x: Value) -> Value:
    def smoothed(y: Term, axis: int) -> Term:
        return (
            Term(g, part(g, y.value, axis, 1, -1)) * 2 + part(g, y.value, axis, 0, -2) + part(g, y.value, axis, 2, END)
        )

    y = pad(g, x, g.constant([[0, 0], [1, 1], [1, 1], [0, 0]]), mode="reflect")
    edges = (smoothed(Term(g, part(g, y, axis, 2, END)) - part(g, y, axis, 0, -2), 3 - axis) for axis in (1, 2))
    return g.op("Concat", *(edge.op("Unsqueeze", [4]).value for edge in edges), axis=4)


@keras_op("Rot90")
def rotate(g: Builder, x: Value, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    first, second = (axis % g.rank(x) for axis in axes)
    y = reverse(g, x, [[], [second], [first, second], [first]][k % 4])
    return swap_axes(g, y, first, second) if k % 2 else y


@tf_function("image.crop_and_resize")
def crop_and_resize(
    g: Builder,
    x: Value,
    boxes: Json,
    box_indices: Json,
    crop_size: Json,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> list[Value]:
    inputs = x, tensor(g, boxes, FLOAT), box_indices, crop_size
    return graph_op(g, "CropAndResize", *inputs, method=method, extrapolation_value=float(extrapolation_value))


def _suppress(
    g: Builder,
    boxes: Json,
    scores: Json,
    max_output_size: Json,
    iou_threshold: Json = 0.5,
    score_threshold: Json = -np.inf,
    soft_nms_sigma: Json = None,
) -> list[Value]:
    settings = [tensor(g, n, FLOAT) for n in (iou_threshold, score_threshold, soft_nms_sigma) if n is not None]
    return graph_op(g, f"NonMaxSuppressionV{2 * len(settings) - 1}", boxes, scores, max_output_size, *settings)


@tf_function("image.combined_non_max_suppression")
def suppress_in_each_class(
    g: Builder,
    boxes: Json,
    scores: Json,
    max_output_size_per_class: Json,
    max_total_size: Json,
    iou_threshold: Json = 0.5,
    score_threshold: Json = -np.inf,
    **attributes: bool,
) -> list[Value]:
    settings = (
        max_output_size_per_class,
        max_total_size,
        *(tensor(g, n, FLOAT) for n in (iou_threshold, score_threshold)),
    )
    return graph_op(g, "CombinedNonMaxSuppression", boxes, scores, *settings, **attributes)


tf_functions(
    {
        **{
            f"compat.v1.image.resize_{name}": functools.partial(_old_resize, f"Resize{op}")
            for name, op in _V1_RESIZES.items()
        },
        "image.flip_left_right": lambda g, x: reverse(g, x, [g.rank(x) - 2]),
        "image.flip_up_down": lambda g, x: reverse(g, x, [g.rank(x) - 3]),
        "image.non_max_suppression": lambda g, boxes, **given: _suppress(g, boxes, **given)[0],
        "image.non_max_suppression_with_scores": lambda g, boxes, soft_nms_sigma=0, **given: _suppress(
            g, boxes, soft_nms_sigma=soft_nms_sigma, **given
        )[:2],
        "image.rot90": lambda g, x, k=1: rotate(g, x, k, (-3, -2)),
        "image.transpose": _on_batch(lambda g, x: g.transpose(x, [0, 2, 1, 3])),
    }
)


# Keras 3


@keras_op("Resize")
def keras_resize(
    g: Builder,
    images: Value,
    size: Json,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
    *,
    version: Version,
) -> Value:
    """Since Keras 3.6 the result has the dtype of the input."""
    sizes = image_size(g, shape_of(g, size))

    def change(x: Value) -> Value:
        if crop_to_aspect_ratio:
            x = resizing.crop_to_aspect(g, x, sizes)
        elif pad_to_aspect_ratio:
            chosen("fill_mode", fill_mode, "constant")
            x = resizing.pad_to_aspect(g, x, sizes, fill_value)
        return resize_images(g, x, sizes, interpolation, antialias)

    y, dtype = on_images(g, images, layout_of(data_format), change), g.dtype(images)
    if g.dtype(y) == dtype or not version.since(3, 6):
        return y
    return g.cast(y, dtype) if is_float(dtype) else saturate_cast(g, g.op("Round", y), dtype)


def _box(g: Builder, x: Value, sign: int, given: dict[str, Json], word: str) -> tuple[list[Size], list[Size]]:
    """Of the cells before an axis, those after it and its new size, any two tell the third."""
    starts, sizes = [], []
    for own, (first, last, whole) in zip(
        g.sizes(x)[1:3], [("top", "bottom", "height"), ("left", "right", "width")], strict=True
    ):
        before, after, new = (given.pop(key, None) for key in (f"{first}_{word}", f"{last}_{word}", f"target_{whole}"))
        if before is None:
            before = compute(g, lambda old, new, after: (new - old) * sign - after, own, new, after)
        starts.append(before)
        sizes.append(compute(g, lambda old, a, b: old + (a + b) * sign, own, before, after) if new is None else new)
    if given:
        raise RegraftError(f"it cannot be called with {', '.join(given)}")
    return starts, sizes


def in_layout(function: Function) -> Function:
    return lambda g, x, data_format=None, **given: on_images(
        g, x, layout_of(data_format), lambda batch: tensor(g, function(g, batch, **given))
    )


keras_ops(
    {
        "CropImages": in_layout(lambda g, x, **given: resizing.crop(g, x, *_box(g, x, -1, given, "cropping"))),
        "PadImages": in_layout(lambda g, x, **given: _place(g, x, *_box(g, x, 1, given, "padding"))),
    }
)
