"""Pools over a window, over everything, and to a given size."""

from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.windows import pooling_window, spatial_rank
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.pooling import adaptive_average_pool, adaptive_max_pool, average_pool, max_pool
from regraft.ops.shapes import flatten


def _names(*stems: str) -> list[str]:
    return [f"{stem}Pooling{rank}D" for stem in stems for rank in (1, 2, 3)]


@keras_layer(*_names("Max", "Average"))
def pool(g: Builder, layer: LayerCall, x: Value) -> Value:
    if "Max" in layer.op:
        return max_pool(g, x, window=pooling_window(layer), layout=layer.layout)
    return average_pool(g, x, window=pooling_window(layer), layout=layer.layout, count_padding=False)


@keras_layer(*_names("GlobalMax", "GlobalAverage"))
def global_pool(g: Builder, layer: LayerCall, x: Value) -> Value:
    keep = bool(layer.attr("keepdims", False))
    if layer.mask is not None:
        return _masked_mean(g, layer, x, keep)
    y = g.op("GlobalMaxPool" if "Max" in layer.op else "GlobalAveragePool", _entered(g, layer, x))
    return layer.layout.leave(g, y) if keep else flatten(g, y)


def _entered(g: Builder, layer: LayerCall, x: Value) -> Value:
    return layer.layout.enter(g, x, spatial_rank(layer) + 2)


def _masked_mean(g: Builder, layer: LayerCall, x: Value, keep: bool) -> Value:
    steps = 2 if layer.layout is CHANNELS_FIRST else 1
    mask = Term(g, g.cast(layer.mask, bool)).op("Unsqueeze", [3 - steps])
    total, count = (y.op("ReduceSum", [steps], keepdims=keep) for y in (where(mask, x, 0), mask.cast(g.dtype(x))))
    return (total / count).value


@keras_layer(*_names("AdaptiveMax", "AdaptiveAverage"))
def adaptive_pool(g: Builder, layer: LayerCall, x: Value) -> Value:
    adapt = adaptive_max_pool if "Max" in layer.op else adaptive_average_pool
    return layer.layout.leave(g, adapt(g, _entered(g, layer, x), layer.sizes("output_size", spatial_rank(layer))))
