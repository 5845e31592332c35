"""Layers that scale numbers, and those that resize, crop or augment images. Augmentations act only in training."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops import resizing
from regraft.formats.keras.ops.functions.arguments import axes_of, operand, size_of
from regraft.formats.keras.ops.functions.images import keras_resize
from regraft.formats.keras.reading.values import EPSILON
from regraft.formats.keras.reading.weight_roles import AUGMENTATIONS
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, term, where
from regraft.ops.checks import require
from regraft.ops.shapes import unsqueeze
from regraft.ops.sizes import Size

keras_layer.ignore("bounding_box_format")


@keras_layer("Rescaling")
def rescaling(g: Builder, layer: LayerCall, x: Value) -> Value:
    scale, offset = np.asarray(layer.attr("scale"), layer.dtype), np.asarray(layer.attr("offset", 0), layer.dtype)
    y = Term(g, layer.cast(x)) * scale
    return (y + offset if offset.ndim or offset else y).value


def _statistic(g: Builder, layer: LayerCall, role: str, x: Value, axes: list[int]) -> Term:
    """It has a value for each place along `axes`, or fewer that broadcast."""
    given, shape = layer.attr(role, None), tuple(g.shape(x)[axis] for axis in axes)
    y = layer.weight(role, shape) if given is None else operand(g, given, layer.dtype).value
    own = axes[len(axes) - g.rank(y) :]
    behind = [axis - own[0] for axis in range(own[0], g.rank(x)) if axis not in own] if own else []
    return Term(g, unsqueeze(g, y, behind))


@keras_layer("Normalization")
def normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    axis = layer.attr("axis", -1)
    if g.rank(x) == 1 and not layer.version.since(2, 6):
        x = g.op("Unsqueeze", x, [1])
    axes = [] if axis is None else sorted(axes_of(g, x, axis))
    mean, variance = (_statistic(g, layer, role, x, axes) for role in ("mean", "variance"))
    y, spread = Term(g, layer.cast(x)), larger(variance.op("Sqrt"), EPSILON)
    return (mean + y * spread if layer.attr("invert", False) else (y - mean) / spread).value


def _target(layer: LayerCall) -> list[Size]:
    return [*layer.sizes("height", 1), *layer.sizes("width", 1)]


@keras_layer("Resizing")
def resize(g: Builder, layer: LayerCall, x: Value) -> Value:
    keys = ("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio", "fill_mode", "fill_value")
    settings = {key: layer.attr(key) for key in (*keys, "data_format") if key in layer.config}
    casts = g.dtype(x) == layer.dtype == np.float32 or (layer.version.since(2, 7) and not layer.version.since(3))
    y = keras_resize(g, layer.cast(x) if casts else x, _target(layer), version=layer.version, **settings)
    return layer.cast(y) if casts else y


def _cover(g: Builder, x: Value, sizes: list[Size]) -> Value:
    """Crop to the aspect of `sizes`, and resize to those."""
    return resizing.resize_images(g, resizing.crop_to_aspect(g, x, sizes), sizes, "bilinear")


@keras_layer("CenterCrop")
def centre_crop(g: Builder, layer: LayerCall, x: Value) -> Value:
    """An image that is too small is enlarged."""
    sizes = _target(layer)

    def change(images: Value) -> Value:
        fits = [term(g, own) >= size for own, size in zip(g.sizes(images)[1:3], sizes, strict=True)]
        if any(fit is False for fit in fits):
            return layer.cast(_cover(g, images, sizes))
        message = "an image that is smaller than the crop needs a fixed size: give it with --shape"
        return resizing.crop_centre(g, require(g, images, message, *fits), sizes)

    return resizing.on_images(g, layer.cast(x), layer.layout, change)


def _at_inference(layer: LayerCall) -> None:
    """Keras 3 writes the default, `training=True`, into the call, and overrules it when it predicts."""
    if layer.training and not layer.version.since(3):
        raise RegraftError("it is called with training=True, which makes it random in a way that is not supported")


@keras_layer("RandomCrop")
def random_crop(g: Builder, layer: LayerCall, x: Value) -> Value:
    _at_inference(layer)
    sizes, layout, since = _target(layer), layer.layout, layer.version.since
    if since(3, 8):
        return x
    if since(3, 6):
        raise RegraftError(
            f"{layer.version} crops at inference in a way that is not supported", "cut the model after it"
        )

    def resize_then_crop(images: Value) -> Value:
        pairs = zip(sizes, sizes[::-1], g.sizes(images)[1:3], g.sizes(images)[2:0:-1], strict=True)
        covering = [
            size_of(g, compute(g, lambda new, other, a, b: larger(new, other * a // b), *each)) for each in pairs
        ]
        return resizing.crop_centre(g, resizing.resize_images(g, images, covering, "bilinear"), sizes)

    change = (lambda images: _cover(g, images, sizes)) if since(2, 7) else resize_then_crop
    return layer.cast(resizing.on_images(g, layer.cast(x), layout, change))


@keras_layer(*AUGMENTATIONS)
def augmentation(g: Builder, layer: LayerCall, x: Value) -> Value:
    _at_inference(layer)
    layer.ignore(*layer.config)
    if not isinstance(x, Value):
        raise RegraftError("it is supported on images alone, without their labels and boxes")
    return layer.cast(x) if g.dtype(x) != layer.dtype and layer.version.since(2, 7) else x


@keras_layer("AutoContrast")
def auto_contrast(g: Builder, layer: LayerCall, x: Value) -> Value:
    """Each channel is stretched over the whole range, unless it has only one value."""
    layer.choice("data_format", "channels_last", None)
    bottom, top = layer.attr("value_range", (0, 255))
    y = Term(g, layer.cast(x))
    low, high = y.op("ReduceMin", [-3, -2]), y.op("ReduceMax", [-3, -2])
    return where(high > low, (y - low) / (high - low) * (top - bottom) + bottom, y).value
