"""Pools. With `ceil_mode`, a last window that would start in the padding is dropped, if any axis is padded."""

import math
from dataclasses import replace

import numpy as np

from regraft.core.window import Window
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.formats.torch7.ops.convolution import along_time, window_of
from regraft.formats.torch7.serialisation import Table
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import pooling
from regraft.ops.indexing import scatter_into_zeros
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.normalisation import scale_and_shift
from regraft.ops.shapes import reshape
from regraft.ops.sizes import known_size, product
from regraft.ops.slicing import part
from regraft.ops.windows import padded


def _overhang(g: Builder, m: Module, x: Value, window: Window) -> list[int]:
    if not m.attr("ceil_mode", False):
        return [0] * window.rank
    return pooling.ceil_overhang(window, g.shape(x)[2:], drop_outside=any(window.before))


def _whole_window(g: Builder, m: Module, x: Value) -> Window:
    return pooling.with_overhang(window_of(m), _overhang(g, m, x, window_of(m)))


@torch7_layer("nn.SpatialDilatedMaxPooling", "nn.SpatialMaxPooling")
@torch7_layer("nn.VolumetricDilatedMaxPooling", "nn.VolumetricMaxPooling")
def max_pooling(g: Builder, m: Module, x: Value) -> Value:
    def pool(x: Value) -> Value:
        window = _whole_window(g, m, x)
        if any(after >= size for after, size in zip(window.after, window.kernel, strict=True)):  # ONNX forbids that
            x, window = padded(g, x, window, -np.inf), replace(window, pads=((0, 0),) * window.rank)
        return pooling.max_pool(g, x, window=window, layout=CHANNELS_FIRST)

    return m.batched(x, pool)


@torch7_layer("nn.TemporalMaxPooling")
def temporal_max_pooling(g: Builder, m: Module, x: Value) -> Value:
    return along_time(g, max_pooling(g, m, along_time(g, x)))


@torch7_layer("nn.TemporalDynamicKMaxPooling")
def k_max_pooling(g: Builder, m: Module, x: Value) -> Value:
    """Each feature's largest values, in their order in time."""
    share = m.attr("factor")
    count = max(m.attr("minK"), share and math.ceil(share * known_size(g.shape(x)[-2], "the number of frames")))
    _, frames = g.ops("TopK", 2, x, [count], axis=-2)
    in_order, _ = g.ops("TopK", 2, frames, [count], axis=-2, largest=0)
    return g.op("GatherElements", x, in_order, axis=-2)


@torch7_layer("nn.SpatialMaxUnpooling", "nn.VolumetricMaxUnpooling")
def max_unpooling(g: Builder, m: Module, x: Value, pooled: Value) -> Value:
    """`pooled` is what its pooling module was given."""
    table = m.fields["pooling"]
    assert isinstance(table, Table)

    def places(x: Value) -> Value:
        return pooling.max_pool_with_indices(g, x, window=_whole_window(g, m.inner(table), x))[1]

    indices, shape = g.declare(m.batched(pooled, places), g.shape(x)), g.sizes(pooled)
    flat = scatter_into_zeros(g, reshape(g, indices, [-1]), reshape(g, x, [-1]), g.ints([product(g, shape)]))
    return reshape(g, flat, shape)


def _means(g: Builder, m: Module, x: Value) -> Value:
    window, counts = window_of(m), m.attr("count_include_pad", True)
    overhang = _overhang(g, m, x, window)
    return pooling.average_pool(g, x, window=window, layout=CHANNELS_FIRST, count_padding=counts, overhang=overhang)


@torch7_layer("nn.SpatialAveragePooling", "nn.VolumetricAveragePooling")
def average_pooling(g: Builder, m: Module, x: Value) -> Value:
    """Without `divide`, which the oldest files lack, nn's spatial one gives sums."""
    y = m.batched(x, lambda x: _means(g, m, x))
    return y if m.attr("divide", m.kind != "nn.SpatialAveragePooling") else g.op("Mul", y, math.prod(m.per_axis("k")))


@torch7_layer("nn.SpatialSubSampling")
def subsampling(g: Builder, m: Module, x: Value) -> Value:
    """Files of 2012 may have a longer weight, of which Torch reads one value for each plane."""
    count, scale, shift = math.prod(m.per_axis("k")), m.weight(), m.weight("bias")
    if g.rank(scale) > 1:
        scale = part(g, reshape(g, scale, [-1]), 0, 0, g.size(shift, 0))
    return m.batched(x, lambda x: scale_and_shift(g, g.op("Mul", _means(g, m, x), count), scale, shift))


@torch7_layer("nn.TemporalSubSampling")
def temporal_subsampling(g: Builder, m: Module, x: Value) -> Value:
    return along_time(g, subsampling(g, m, along_time(g, x)))


@torch7_layer("nn.SpatialAdaptiveAveragePooling", "nn.SpatialAdaptiveMaxPooling")
def adaptive_pooling(g: Builder, m: Module, x: Value) -> Value:
    pool = pooling.adaptive_max_pool if "Max" in m.kind else pooling.adaptive_average_pool
    return m.batched(x, lambda x: pool(g, x, m.per_axis("")))
