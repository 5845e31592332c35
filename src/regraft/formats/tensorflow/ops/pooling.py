"""Max and average pools, and their gradients."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.windows import layout_of, spatial, window_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, where
from regraft.ops import pooling
from regraft.ops.convolution import convolve, convolve_transposed
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout
from regraft.ops.operands import integers, limits, ranked
from regraft.ops.shapes import count_to, full, full_like, reshape
from regraft.ops.sizes import entries, product
from regraft.ops.windows import patches, spatial_sizes


def _settings(g: Builder, node: Node, operands: Sequence[Value]) -> tuple[list[int], list[int]]:
    """The window's size and strides, which the V2 ops take as inputs."""
    if operands:
        return integers(g, operands[0], "ksize"), integers(g, operands[1], "strides")
    return list(node.attr("ksize")), list(node.attr("strides"))


def _geometry(g: Builder, node: Node, operands: Sequence[Value] = ()) -> tuple[Window, Layout]:
    space = 3 if "3D" in node.op else 2
    layout, (size, strides) = layout_of(node, space), _settings(g, node, operands)
    return window_of(node, layout, spatial(layout, space, size, "ksize"), strides), layout


@tensorflow_op("MaxPool", "MaxPoolV2", "MaxPool3D")
def max_pool(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    size, strides = _settings(g, node, operands)
    if size == strides and size[:-1] == [1, 1, 1] and size[-1] > 1 and layout_of(node) is CHANNELS_LAST:
        return _across_channels(g, node, ranked(g, x, 4), size[-1])
    window, layout = _geometry(g, node, operands)
    dtype = g.dtype(x)
    g.hint(skips_nan=node.op in ("MaxPool", "MaxPoolV2"))
    x = g.cast(x, np.float64) if dtype.kind in "iu" and dtype.itemsize in (2, 4) else x
    return g.cast(pooling.max_pool(g, x, window=window, layout=layout), dtype)


def _across_channels(g: Builder, node: Node, x: Value, size: int) -> Value:
    node.choice("padding", "VALID", "SAME")
    node.choice("explicit_paddings", [])
    *outer, channels = g.sizes(x)
    if isinstance(channels, int) and channels % size:
        raise RegraftError(f"a window of {size} channels does not divide the input's {channels}")
    groups = reshape(g, x, [*outer, compute(g, lambda n: n // size, channels), size])
    return g.op("ReduceMax", groups, [-1], keepdims=0)


@tensorflow_op("AvgPool", "AvgPool3D")
def average_pool(g: Builder, node: Node, x: Value) -> Value:
    window, layout = _geometry(g, node)
    return pooling.average_pool(g, x, window=window, layout=layout, count_padding=False)


@tensorflow_op("MaxPoolWithArgmax")
def max_pool_with_indices(g: Builder, node: Node, x: Value) -> list[Value]:
    """Both frameworks count the cells of the flattened input, each in its own layout."""
    window, layout = _geometry(g, node)
    x = layout.enter(g, x, 4)
    y, found = pooling.max_pool_with_indices(g, x, window=window)
    _, channels, *space = g.sizes(x)
    index, area = Term(g, found), product(g, space)
    place = index % area * channels + index // area % channels
    if node.attr("include_batch_in_index", False):
        place = place + index - index % product(g, [area, channels])
    return [layout.leave(g, y), layout.leave(g, place.cast(node.attr("Targmax", np.int64)).value)]


@tensorflow_op("Dilation2D")
def grey_dilation(g: Builder, node: Node, x: Value, heights: Value) -> Value:
    window, x = window_of(node, CHANNELS_LAST, g.shape(ranked(g, heights, 3))[:2]), CHANNELS_LAST.enter(g, x, 4)
    inside = patches(g, g.cast(full(g, [1, 1, *spatial_sizes(g, x)], 1, g.dtype(x)), np.bool_), window)
    raised = g.op("Add", patches(g, x, window), g.op("Unsqueeze", g.transpose(heights, [2, 0, 1]), [1, 2]))
    raised = g.op("Where", inside, raised, np.array(limits(g.dtype(x)).min, g.dtype(x)))
    return CHANNELS_LAST.leave(g, g.op("ReduceMax", raised, [4, 5], keepdims=0))


def _sum_into(g: Builder, x: Value, cells: Value, values: Value) -> Value:
    """A tensor like `x`, with each value added to the cell of its number."""
    flat = [g.op("Reshape", value, [-1]) for value in (full_like(g, x, 0), cells, values)]
    return reshape(g, g.op("ScatterElements", *flat, reduction="add"), g.sizes(x))


@tensorflow_op("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_gradient(g: Builder, node: Node, x: Value, y: Value, dy: Value, *operands: Value) -> Value:
    """Of equal cells in a window, the first takes the gradient."""
    window, layout = _geometry(g, node, operands)
    x = layout.enter(g, x, 4)
    _, found = pooling.max_pool_with_indices(g, x, window=window)
    return layout.leave(g, _sum_into(g, x, found, layout.enter(g, dy, 4)))


@tensorflow_op("MaxPool3DGrad")
def max_pool_3d_gradient(g: Builder, node: Node, x: Value, y: Value, dy: Value) -> Value:
    """Unlike in two dimensions, every cell within 1e-5 of the maximum takes the gradient."""
    window, layout = _geometry(g, node)
    x, y, dy = (layout.enter(g, value, 5) for value in (x, y, dy))
    cells = reshape(g, count_to(g, product(g, g.sizes(x))), g.sizes(x))
    top, slope = (g.op("Unsqueeze", value, [5, 6, 7]) for value in (y, dy))
    shares = compute(g, lambda seen: where(abs(seen - top) < 1e-5, slope, 0), patches(g, x, window, -np.inf))
    return layout.leave(g, _sum_into(g, x, patches(g, cells, window), shares))


@tensorflow_op("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(g: Builder, node: Node, shape: Value, dy: Value) -> Value:
    window, layout = _geometry(g, node)
    batch, channels, *sizes = layout.reorder(entries(g, shape, window.rank + 2))
    dy = layout.enter(g, dy, window.rank + 2)
    ones, kernel = full(g, [1, 1, *sizes], 1, g.dtype(dy)), full(g, [1, 1, *window.kernel], 1, g.dtype(dy))
    counts = convolve(g, ones, kernel, window=window, layout=CHANNELS_FIRST, kernel_layout="oihw")
    shares = reshape(g, g.op("Div", dy, counts), [product(g, [batch, channels]), 1, *spatial_sizes(g, dy)])
    dx = convolve_transposed(g, shares, kernel, window=window, layout=CHANNELS_FIRST, kernel_layout="iohw", sizes=sizes)
    return layout.leave(g, reshape(g, dx, [batch, channels, *sizes]))


@tensorflow_op("MaxPoolGradWithArgmax")
def unpool(g: Builder, node: Node, x: Value, dy: Value, places: Value) -> Value:
    node.ignore("ksize", "strides", "padding")  # the places say it all
    cells, (batch, *image) = Term(g, places).cast(np.int64), g.sizes(ranked(g, x, 4))
    if not node.attr("include_batch_in_index", False):
        cells = cells + Term(g, count_to(g, batch)).op("Unsqueeze", [1, 2, 3]) * product(g, image)
    return _sum_into(g, x, cells.value, dy)
