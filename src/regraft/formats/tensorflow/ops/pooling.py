"""Max and average pools, and their gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow.ops.convolutions import spread
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import integers, limits, ranked
from regraft.ops.shapes import count_to, full, full_like, reshape
from regraft.ops.sizes import entries, product
from regraft.ops.windows import Layout, Window, patches


def _settings(g: Builder, node: Node, operands: Sequence[Value]) -> tuple[list[int], list[int]]:
    """The window's size and strides, which the V2 ops take as inputs."""
    if operands:
        return integers(g, operands[0], "ksize"), integers(g, operands[1], "strides")
    return list(node.attr("ksize")), list(node.attr("strides"))


def _window(g: Builder, node: Node, operands: Sequence[Value] = ()) -> Window:
    layout = Layout.of(node, 3 if "3D" in node.op else 2)
    size, strides = _settings(g, node, operands)
    return Window.of(node, layout, layout.spatial(size, "ksize"), strides)


@tensorflow_op("MaxPool", "MaxPoolV2", "MaxPool3D")
def max_pool(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    size, strides = _settings(g, node, operands)
    if size == strides and size[:-1] == [1, 1, 1] and size[-1] > 1 and Layout.of(node, 2).channels_last:
        return _across_channels(g, node, ranked(g, x, 4), size[-1])
    window = _window(g, node, operands)
    dtype = g.dtype(x)
    g.hint(skips_nan=node.op in ("MaxPool", "MaxPoolV2"))
    x = window.layout.enter(g, g.cast(x, np.float64) if dtype.kind in "iu" and dtype.itemsize in (2, 4) else x)
    return window.layout.leave(g, g.cast(g.op("MaxPool", x, **window.attributes(g, x)), dtype))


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
    window = _window(g, node)
    x = window.layout.enter(g, x)
    # TensorFlow leaves padding out of the divisor.
    return window.layout.leave(g, g.op("AveragePool", x, count_include_pad=0, **window.attributes(g, x)))


@tensorflow_op("MaxPoolWithArgmax")
def max_pool_with_places(g: Builder, node: Node, x: Value) -> list[Value]:
    """Both frameworks count the cells of the flattened input, each in its own layout."""
    window = _window(g, node)
    x = window.layout.enter(g, x)
    y, found = g.ops("MaxPool", 2, x, **window.attributes(g, x))
    _, channels, *space = g.sizes(x)

    def place(index: Any, channels: Any, area: Any) -> Any:
        within = index % area * channels + index // area % channels
        return within + index - index % (area * channels) if node.attr("include_batch_in_index", False) else within

    places = g.cast(compute(g, place, found, channels, product(g, space)), node.attr("Targmax", np.int64))
    return [window.layout.leave(g, y), window.layout.leave(g, places)]


@tensorflow_op("Dilation2D")
def grey_dilation(g: Builder, node: Node, x: Value, heights: Value) -> Value:
    layout, (rows, columns, _) = Layout(2), g.shape(ranked(g, heights, 3))
    if rows is None or columns is None:
        raise RegraftError("the kernel's size must be known before the run", "fix the inputs with --shape or --pin")
    window, x = Window.of(node, layout, [rows, columns]), layout.enter(g, x)
    inside = patches(g, window, g.cast(full(g, [1, 1, *window.space(g, x)], 1, g.dtype(x)), np.bool_))
    raised = g.op("Add", patches(g, window, x), g.op("Unsqueeze", g.transpose(heights, [2, 0, 1]), [1, 2]))
    raised = g.op("Where", inside, raised, np.array(limits(g.dtype(x)).min, g.dtype(x)))
    return layout.leave(g, g.op("ReduceMax", raised, [4, 5], keepdims=0))


def _sum_into(g: Builder, x: Value, cells: Value, values: Value) -> Value:
    """A tensor like `x`, with each value added to the cell of its number."""
    flat = [g.op("Reshape", value, [-1]) for value in (full_like(g, x, 0), cells, values)]
    return reshape(g, g.op("ScatterElements", *flat, reduction="add"), g.sizes(x))


@tensorflow_op("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_gradient(g: Builder, node: Node, x: Value, y: Value, dy: Value, *operands: Value) -> Value:
    """Of equal cells in a window, the first takes the gradient."""
    window = _window(g, node, operands)
    x = window.layout.enter(g, x)
    _, found = g.ops("MaxPool", 2, x, **window.attributes(g, x))
    return window.layout.leave(g, _sum_into(g, x, found, window.layout.enter(g, dy)))


@tensorflow_op("MaxPool3DGrad")
def max_pool_3d_gradient(g: Builder, node: Node, x: Value, y: Value, dy: Value) -> Value:
    """Unlike in two dimensions, every cell within 1e-5 of the maximum takes the gradient."""
    window = _window(g, node)
    x, y, dy = (window.layout.enter(g, value) for value in (x, y, dy))
    cells = reshape(g, count_to(g, product(g, g.sizes(x))), g.sizes(x))
    top, slope = (g.op("Unsqueeze", value, [5, 6, 7]) for value in (y, dy))
    shares = compute(g, lambda seen: where(abs(seen - top) < 1e-5, slope, 0), patches(g, window, x, -np.inf))
    return window.layout.leave(g, _sum_into(g, x, patches(g, window, cells), shares))


@tensorflow_op("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(g: Builder, node: Node, shape: Value, dy: Value) -> Value:
    window = _window(g, node)
    batch, channels, *space = window.layout.reorder(entries(g, shape, window.layout.space + 2))
    dy = window.layout.enter(g, dy)
    ones, kernel = full(g, [1, 1, *space], 1, g.dtype(dy)), full(g, [1, 1, *window.kernel], 1, g.dtype(dy))
    shares = g.op("Div", dy, g.op("Conv", ones, kernel, **window.attributes(g, ones)))
    shares = reshape(g, shares, [product(g, [batch, channels]), 1, *window.space(g, dy)])
    return window.layout.leave(g, reshape(g, spread(g, window, shares, kernel, space), [batch, channels, *space]))


@tensorflow_op("MaxPoolGradWithArgmax")
def unpool(g: Builder, node: Node, x: Value, dy: Value, places: Value) -> Value:
    ignore(node, "ksize", "strides", "padding")  # the places say it all
    cells, (batch, *image) = Term(g, places).cast(np.int64), g.sizes(ranked(g, x, 4))
    if not node.attr("include_batch_in_index", False):
        cells = cells + Term(g, count_to(g, batch)).op("Unsqueeze", [1, 2, 3]) * product(g, image)
    return _sum_into(g, x, cells.value, dy)
