"""Layers that move values about, and the two steps around the inner layer of a TimeDistributed."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.resizing import METHODS, PLAIN_METHODS, on_images, resize_images
from regraft.formats.keras.ops.windows import spatial_rank
from regraft.formats.keras.reading.network import Json
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import ranked
from regraft.ops.padding import crop_space, pad_space
from regraft.ops.reductions import reduce
from regraft.ops.resize import resize, upsample
from regraft.ops.shapes import flatten, permute, reshape
from regraft.ops.sizes import Size, product


@keras_layer("Flatten")
def flatten_layer(g: Builder, layer: LayerCall, x: Value) -> Value:
    """Since Keras 2.1.6 it has a layout, and first moves the channels last."""
    return flatten(g, g.channels_last(x) if layer.layout is CHANNELS_FIRST else x)


@keras_layer("Reshape")
def reshape_layer(g: Builder, layer: LayerCall, x: Value) -> Value:
    target: list[Size] = [-1 if size is None else size for size in layer.attr("target_shape")]
    sample = product(g, g.sizes(x)[1:])
    if -1 in target and isinstance(sample, int):
        rest = product(g, [size for size in target if size != -1])
        assert isinstance(rest, int)
        target[target.index(-1)] = sample // max(rest, 1)
    if isinstance(sample, int) and product(g, target) != sample:
        raise RegraftError(f"a sample of {sample} values cannot take the shape {layer.attr('target_shape')}")
    return reshape(g, x, [g.size(x, 0), *target])


@keras_layer("Permute")
def permute_layer(g: Builder, layer: LayerCall, x: Value) -> Value:
    return permute(g, x, [0, *layer.attr("dims")])


@keras_layer("RepeatVector")
def repeat_vector(g: Builder, layer: LayerCall, x: Value) -> Value:
    return g.op("Tile", g.op("Unsqueeze", ranked(g, x, 2), [1]), [1, *layer.sizes("n", 1), 1])


def _sides(layer: LayerCall, key: str) -> tuple[list[int], list[int]]:
    """The cells before and after each axis. With one axis, a pair is its two sides."""
    rank, given = spatial_rank(layer), layer.attr(key)
    pairs: list[Json] = [given] * rank if isinstance(given, int) else list(given)
    pairs = [pairs] if rank == 1 and len(pairs) == 2 else pairs
    cells = np.array([(pair, pair) if isinstance(pair, int) else pair for pair in pairs])
    if cells.shape != (rank, 2) or cells.dtype.kind != "i" or cells.min() < 0:
        raise RegraftError(f"{key}={given} is not valid")
    return cells[:, 0].tolist(), cells[:, 1].tolist()


def _first_axis(layer: LayerCall) -> int:
    return 2 if layer.layout is CHANNELS_FIRST else 1


@keras_layer("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def zero_padding(g: Builder, layer: LayerCall, x: Value) -> Value:
    return pad_space(g, ranked(g, x, spatial_rank(layer) + 2), *_sides(layer, "padding"), first=_first_axis(layer))


@keras_layer("Cropping1D", "Cropping2D", "Cropping3D")
def cropping(g: Builder, layer: LayerCall, x: Value) -> Value:
    return crop_space(g, ranked(g, x, spatial_rank(layer) + 2), *_sides(layer, "cropping"), first=_first_axis(layer))


@keras_layer("UpSampling1D", "UpSampling2D", "UpSampling3D")
def up_sampling(g: Builder, layer: LayerCall, x: Value) -> Value:
    factors, layout = layer.sizes("size", spatial_rank(layer)), layer.layout
    method = layer.choice("interpolation", *METHODS)
    if method in ("nearest", "area"):  # each new cell lies within one old cell
        return upsample(g, x, factors=factors, layout=layout)
    old = layout.reorder(g.sizes(ranked(g, x, 4)))[2:]
    sizes = [product(g, pair) for pair in zip(old, factors, strict=True)]
    if layer.version.is_tf:
        return g.cast(on_images(g, x, layout, lambda images: resize_images(g, images, sizes, method)), g.dtype(x))
    return g.cast(
        resize(g, x, sizes, method=PLAIN_METHODS[method], coordinates="asymmetric", layout=layout), g.dtype(x)
    )


@keras_layer("TimeDistributed")
def time_distributed(g: Builder, layer: LayerCall, x: Value) -> Value:
    """The front end spells out every one that wraps a layer."""
    raise RegraftError("it wraps no layer")


@keras_layer("TimeDistributed.fold")
def fold_time(g: Builder, layer: LayerCall, x: Value) -> Value:
    if x.shape == ():  # no mask
        return x
    batch, steps, *rest = g.sizes(x)
    return reshape(g, x, [product(g, [batch, steps]), *rest])


@keras_layer("TimeDistributed.unfold")
def unfold_time(g: Builder, layer: LayerCall, y: Value, x: Value) -> Value:
    return y if y.shape == () else reshape(g, y, [*g.sizes(x)[:2], *g.sizes(y)[1:]])


@keras_layer("TimeDistributed.compute_mask")
def mask_of_steps(g: Builder, layer: LayerCall, x: None) -> Value | None:
    """Where the inner layer gives no mask, a step counts if any part of it did."""
    if layer.mask is None or g.rank(layer.mask) < 3:
        return layer.mask  # type: ignore[no-any-return]
    return reduce(g, "any", layer.mask, list(range(2, g.rank(layer.mask))))
