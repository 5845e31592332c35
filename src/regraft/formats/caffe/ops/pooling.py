"""Pooling.

Caffe rounds the number of windows up, and if either axis is padded it drops a last window that would start past the
input. An average counts the declared padding in its divisor, but not the overhang that the rounding adds.
"""

from collections.abc import Callable

import numpy as np

from regraft.core.text import shape_text
from regraft.core.window import Window
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import aligned, require, require_images, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.padding import pad_space
from regraft.ops.pooling import average_pool, ceil_overhang, max_pool, max_pool_with_indices, with_overhang
from regraft.ops.shapes import flatten
from regraft.ops.sizes import Size, product
from regraft.ops.windows import padded

LOWEST = float(np.finfo(FLOAT).min)


@caffe_layer("Pooling")
def pooling(g: Builder, layer: LayerNode, x: Value) -> list[Value]:
    p = layer.pooling_param
    require_images(g, x)
    if p.global_pooling:
        return _global(g, layer, x)
    window, overhang = _window(g, x, p)
    if p.pool == "MAX":
        return _maximum(g, x, with_overhang(window, overhang), len(layer.tops) > 1)
    if p.pool == "AVE":
        return [_average(g, x, window, overhang)]
    require(not any(window.before), "stochastic pooling cannot be padded")
    return [_stochastic(g, layer, x, lambda y: _average(g, y, window, overhang))]


def _window(g: Builder, x: Value, p: Settings) -> tuple[Window, list[int]]:
    """The declared window, and its overhang."""
    kernel, strides, pads = _geometry(p)
    require(all(kernel + strides), "kernel and stride must be positive")
    require(all(pad < size for pad, size in zip(pads, kernel, strict=True)), "pad must be less than the kernel")
    window, sizes = Window.of(kernel, strides=strides, before=pads), g.shape(x)[2:]
    rounds_up = p.ceil_mode and p.round_mode == "CEIL"
    overhang = ceil_overhang(window, sizes, drop_outside=any(pads)) if rounds_up else [0, 0]
    for size, span, pad, extra in zip(sizes, kernel, pads, overhang, strict=True):
        fits = size is None or size + 2 * pad + extra >= span
        require(fits, f"a bottom of shape {shape_text(g.shape(x))} is too small for it")
    return window, overhang


def _geometry(p: Settings) -> tuple[list[int], list[int], list[int]]:
    return _pair(p, "kernel_size", "kernel"), _pair(p, "stride", "stride"), _pair(p, "pad", "pad")


def _pair(p: Settings, name: str, stem: str) -> list[int]:
    if f"{stem}_h" not in p and f"{stem}_w" not in p:
        return [getattr(p, name)] * 2
    require(name not in p and f"{stem}_h" in p and f"{stem}_w" in p, f"give {name}, or both {stem}_h and {stem}_w")
    return [p.get(f"{stem}_h"), p.get(f"{stem}_w")]


def _leaves_input(window: Window) -> bool:
    """With no padding and a stride longer than the kernel, the last window can lie wholly in the overhang."""
    return any(after >= size for after, size in zip(window.after, window.kernel, strict=True))


def _maximum(g: Builder, x: Value, window: Window, with_mask: bool) -> list[Value]:
    if _leaves_input(window):
        wider = padded(g, x, window, LOWEST)
        y, *places = _maximum(g, wider, Window.of(window.kernel, strides=window.strides), with_mask)
        return [y, *(_unpadded_place(g, place, y, g.size(wider, 3), window.after[1]) for place in places)]
    if not with_mask:
        return [max_pool(g, x, window=window, layout=CHANNELS_FIRST)]
    y, place = max_pool_with_indices(g, x, window=window)
    # ONNX counts places through the whole blob, and Caffe within each channel's plane.
    return [y, g.op("Mod", place, product(g, g.sizes(x)[2:]))]


def _unpadded_place(g: Builder, place: Value, y: Value, width: Size, extra: int) -> Value:
    """`place` counts through rows that were padded by `extra`. An empty window has the place -1."""
    within = g.op("Sub", place, g.op("Mul", g.op("Div", place, width), extra))
    return g.op("Where", g.op("Greater", y, LOWEST), within, -1)


def _average_past_the_end(g: Builder, x: Value, window: Window) -> Value:
    """Caffe divides by what is left of the input, so an empty window gives NaN at its very end, and 0 beyond."""
    y = g.op("AveragePool", padded(g, x, window, 0.0), kernel_shape=window.kernel, strides=window.strides, pads=[0] * 4)
    for axis, size, stride in zip((2, 3), window.kernel, window.strides, strict=True):
        left = g.op("Sub", g.size(x, axis), g.op("Mul", g.op("Range", 0, g.size(y, axis), 1), stride))
        share = g.op("Div", g.cast(g.op("Min", left, size), FLOAT), float(size))
        y = g.op("Div", y, aligned(g, share, y, axis))
    return y


def _average(g: Builder, x: Value, window: Window, overhang: list[int]) -> Value:
    if _leaves_input(whole := with_overhang(window, overhang)):
        return _average_past_the_end(g, x, whole)
    return average_pool(g, x, window=window, layout=CHANNELS_FIRST, count_padding=any(window.before), overhang=overhang)


def _stochastic(g: Builder, layer: LayerNode, x: Value, average: Callable[[Value], Value]) -> Value:
    """In the test phase, each value is weighted by itself."""
    require(layer.phase == "TEST", "it is random in the train phase")
    total = average(x)
    return g.op("Where", g.op("Greater", total, 0.0), g.op("Div", average(g.op("Mul", x, x)), total), 0.0)


def _global(g: Builder, layer: LayerNode, x: Value) -> list[Value]:
    p = layer.pooling_param
    require(_geometry(p) == ([0, 0], [1, 1], [0, 0]), "global pooling takes no kernel, pad or stride")
    if p.pool == "AVE":
        return [g.op("GlobalAveragePool", x)]
    if p.pool == "STOCHASTIC":
        return [_stochastic(g, layer, x, lambda y: g.op("GlobalAveragePool", y))]
    place = g.op("ArgMax", reshape(g, x, [0, 0, -1, 1]), axis=2)
    return [g.op("GlobalMaxPool", x), place]


@caffe_layer("SPP")
def spatial_pyramid(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.spp_param
    require_images(g, x)
    require(1 <= p.pyramid_height <= 16, "pyramid_height must be from 1 to 16")
    require(p.pool != "STOCHASTIC", "stochastic pooling cannot be padded")
    whole = g.op("GlobalMaxPool" if p.pool == "MAX" else "GlobalAveragePool", x)
    if p.pyramid_height == 1:
        return whole
    levels = [whole, *(_bins(g, x, 1 << level, p.pool) for level in range(1, p.pyramid_height))]
    return g.op("Concat", *(flatten(g, level) for level in levels), axis=1)


def _bins(g: Builder, x: Value, bins: int, method: str) -> Value:
    """Pad evenly to a multiple of `bins`, and reduce each tile. Unlike a pooling op, this works for dynamic sizes."""
    batch, channels, *plane = g.sizes(x)
    tile = [g.op("Div", g.op("Add", n, bins - 1), bins) for n in plane]
    extra = [g.op("Sub", g.op("Mul", size, bins), n) for size, n in zip(tile, plane, strict=True)]
    before = [g.op("Div", g.op("Add", cells, 1), 2) for cells in extra]
    for pad, size in zip(map(g.known, before), map(g.known, tile), strict=True):
        fits = pad is None or size is None or pad < size
        require(fits, f"a bottom of shape {shape_text(g.shape(x))} is too small for {bins} bins a side")
    after = [g.op("Sub", cells, pad) for cells, pad in zip(extra, before, strict=True)]
    wider = pad_space(g, x, before, after, LOWEST if method == "MAX" else 0.0)
    tiles = reshape(g, wider, [batch, channels, bins, tile[0], bins, tile[1]])
    return g.op("ReduceMax" if method == "MAX" else "ReduceMean", tiles, [3, 5], keepdims=0)
