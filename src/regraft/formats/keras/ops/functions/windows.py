"""Convolutions, pools and patches as functions, and those that move blocks between space, channels and batch."""

import functools
from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.keras.ops.functions.arguments import alike, chosen, each, layout_of, listed, shape_of, tensor
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.ops.resizing import on_images
from regraft.formats.keras.ops.windows import transposed_sizes
from regraft.formats.keras.reading.network import Json
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import blocks, pooling
from regraft.ops.convolution import convolve, convolve_transposed, depthwise_kernel
from regraft.ops.layout import CHANNELS_LAST, Layout
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, entries, known_size, product
from regraft.ops.windows import patches


def _spatial(given: Json, rank: int, layout: Layout, neutral: int = 1) -> list[int]:
    """TensorFlow also takes a number for every axis of the input."""
    if np.size(given) != rank + 2:
        return each(given, rank)
    batch, channels, *numbers = layout.reorder(each(given, rank + 2))
    if (batch, channels) != (neutral, neutral):
        raise RegraftError(f"a window of {given} over the batch or the channels is not supported")
    return numbers


def _window(kernel: Sequence[int], layout: Layout, strides: Json, padding: Json, dilations: Json = None) -> Window:
    """`padding` is a word, or a pair for every axis."""
    rank = len(kernel)
    steps, gaps = _spatial(strides, rank, layout), _spatial(dilations, rank, layout)
    if isinstance(padding, str):
        is_same = chosen("padding", padding.lower(), "valid", "same") == "same"
        return Window.of(kernel, strides=steps, dilations=gaps, same="SAME_UPPER" if is_same else None)
    before, after = (_spatial(side, rank, layout, 0) for side in zip(*padding, strict=True))
    return Window.of(kernel, strides=steps, dilations=gaps, before=before, after=after)


def _fixed(g: Builder, x: Value) -> list[int]:
    return [known_size(size, "the kernel's size") for size in g.shape(x)]


@tf_function("nn.conv1d", "nn.conv2d", "nn.conv3d", "nn.convolution", "nn.atrous_conv2d")
def convolution(
    g: Builder,
    x: Value,
    filters: Json,
    strides: Json = 1,
    padding: Json = "valid",
    data_format: Json = None,
    dilations: Json = 1,
) -> Value:
    (x, kernel), layout = alike(g, x, filters), layout_of(data_format)
    *size, inputs, _ = _fixed(g, kernel)
    window = _window(size, layout, strides, padding, dilations)
    groups = (layout.reorder(g.shape(x))[1] or inputs) // inputs
    return convolve(g, x, kernel, window=window, layout=layout, kernel_layout="hwio", groups=groups)


@tf_function("nn.depthwise_conv2d", "compat.v1.nn.depthwise_conv2d_native")
def depthwise(g: Builder, x: Value, filters: Json, **settings: Json) -> Value:
    return convolution(g, x, depthwise_kernel(g, alike(g, x, filters)[1]), **settings)


@tf_function("nn.separable_conv2d")
def separable(g: Builder, x: Value, depthwise_filter: Json, pointwise_filter: Json, **settings: Json) -> Value:
    y = depthwise(g, x, depthwise_filter, **settings)
    return convolution(g, y, pointwise_filter, data_format=settings.get("data_format"))


def _transposed(g: Builder, x: Value, kernel: Value, window: Window, layout: Layout, sizes: Sequence[Size]) -> Value:
    return convolve_transposed(g, x, kernel, window=window, layout=layout, kernel_layout="hwoi", sizes=sizes)


@tf_function("nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose", "nn.conv_transpose")
def transposed(
    g: Builder,
    x: Value,
    filters: Json,
    output_shape: Json,
    strides: Json,
    padding: Json = "same",
    data_format: Json = None,
    dilations: Json = 1,
) -> Value:
    (x, kernel), layout = alike(g, x, filters), layout_of(data_format)
    window = _window(_fixed(g, kernel)[:-2], layout, strides, padding, dilations)
    return _transposed(g, x, kernel, window, layout, layout.reorder(entries(g, shape_of(g, output_shape)))[2:])


@keras_op("ConvTranspose")
def keras_transposed(
    g: Builder,
    x: Value,
    kernel: Json,
    strides: Json = 1,
    padding: str = "valid",
    output_padding: Json = None,
    data_format: Json = None,
    dilation_rate: Json = 1,
) -> Value:
    (x, kernel), layout = alike(g, x, kernel), layout_of(data_format)
    window = _window(_fixed(g, kernel)[:-2], layout, strides, padding, dilation_rate)
    extra = None if output_padding is None else each(output_padding, window.rank)
    return _transposed(g, x, kernel, window, layout, transposed_sizes(g, x, window, layout, padding, extra))


def _pool(
    kind: str,
    g: Builder,
    x: Value,
    ksize: Json,
    strides: Json = 1,
    padding: Json = "valid",
    data_format: Json = None,
    dilations: Json = 1,
) -> Value:
    layout = layout_of(data_format)
    window = _window(_spatial(ksize, g.rank(x) - 2, layout), layout, strides, padding, dilations)
    if chosen("pooling_type", kind.lower(), "max", "avg") == "max":
        return pooling.max_pool(g, x, window=window, layout=layout)
    chosen("dilations", max(window.dilations), 1)
    return pooling.average_pool(g, x, window=window, layout=layout, count_padding=False)


def _keras_pool(kind: str, g: Builder, x: Value, pool_size: Json, strides: Json = None, **settings: Json) -> Value:
    return _pool(kind, g, x, pool_size, strides or pool_size, **settings)


def _adaptive(pool: Function, g: Builder, x: Value, output_size: Json, data_format: Json = None) -> Value:
    layout = layout_of(data_format)
    return layout.leave(g, tensor(g, pool(g, layout.enter(g, x), each(output_size, g.rank(x) - 2))))


def _patches(g: Builder, x: Value, sizes: Json, strides: Json, padding: str, rates: Json = 1) -> Value:
    kernel = _spatial(sizes, g.rank(x) - 2, CHANNELS_LAST)
    return blocks.extract_patches(g, x, window=_window(kernel, CHANNELS_LAST, strides, padding, rates))


@keras_op("ExtractPatches")
def keras_patches(
    g: Builder,
    x: Value,
    size: Json,
    strides: Json = None,
    dilation_rate: Json = 1,
    padding: str = "valid",
    data_format: Json = None,
) -> Value:
    size = each(size, 2)
    return on_images(
        g, x, layout_of(data_format), lambda y: _patches(g, y, size, strides or size, padding, dilation_rate)
    )


@keras_op("Unfold")
def unfold(g: Builder, x: Value, kernel_size: Json, dilation: Json = 1, padding: Json = 0, stride: Json = 1) -> Value:
    """From channels first, to (batch, channels and kernel, places)."""
    window = Window.of(
        each(kernel_size, 2), strides=each(stride, 2), dilations=each(dilation, 2), before=each(padding, 2)
    )
    y = g.transpose(patches(g, x, window), [0, 1, 4, 5, 2, 3])
    batch, *sizes = g.sizes(y)
    return reshape(g, y, [batch, product(g, sizes[:3]), product(g, sizes[3:])])


def _with_dilation_rate(function: Function) -> Function:
    return lambda g, *xs, dilation_rate=1, **settings: function(g, *xs, dilations=dilation_rate, **settings)


def _between_depth_and_space(move: Function) -> Function:
    return lambda g, x, block_size, data_format=None: move(g, x, block=block_size, layout=layout_of(data_format))


def _between_batch_and_space(move: Function) -> Function:
    def function(g: Builder, x: Value, block_shape: Json = None, block_size: Json = None, **amounts: Json) -> Value:
        (cells,) = (tensor(g, given) for given in amounts.values())
        block = listed(g, block_size if block_shape is None else block_shape)
        return tensor(g, move(g, x, cells, block=each(block, g.shape(cells)[0] or len(block))))

    return function


_ANY_RANK = ("", "1d", "2d", "3d")
tf_functions(
    {
        **{f"nn.{kind}_pool{rank}": functools.partial(_pool, kind) for kind in ("avg", "max") for rank in _ANY_RANK},
        "batch_to_space compat.v1.batch_to_space compat.v1.batch_to_space_nd": _between_batch_and_space(
            blocks.batch_to_space
        ),
        "extract_volume_patches": lambda g, x, ksizes, **settings: _patches(g, x, ksizes, **settings),
        "image.extract_patches": _patches,
        "nn.depth_to_space": _between_depth_and_space(blocks.depth_to_space),
        "nn.pool": lambda g, x, window_shape, pooling_type, **settings: _pool(
            pooling_type, g, x, window_shape, **settings
        ),
        "nn.space_to_depth": _between_depth_and_space(blocks.space_to_depth),
        "space_to_batch space_to_batch_nd compat.v1.nn.space_to_batch": _between_batch_and_space(blocks.space_to_batch),
    }
)
keras_ops(
    {
        "AdaptiveAveragePool": functools.partial(_adaptive, pooling.adaptive_average_pool),
        "AdaptiveMaxPool": functools.partial(_adaptive, pooling.adaptive_max_pool),
        "AveragePool": functools.partial(_keras_pool, "avg"),
        "Conv": _with_dilation_rate(convolution),
        "DepthToSpace": _between_depth_and_space(blocks.depth_to_space),
        "DepthwiseConv": _with_dilation_rate(depthwise),
        "MaxPool": functools.partial(_keras_pool, "max"),
        "SeparableConv": _with_dilation_rate(separable),
        "SpaceToDepth": _between_depth_and_space(blocks.space_to_depth),
    }
)
