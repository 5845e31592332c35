"""Pools over a window, over everything, and to a given size."""

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.windows import pooling_window, spatial_rank
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.layout import CHANNELS_FIRST, Layout
from regraft.ops.operands import MOST_RESULTS, within
from regraft.ops.pooling import average_pool, max_pool
from regraft.ops.shapes import flatten
from regraft.ops.slicing import part


def _names(*stems: str) -> list[str]:
    return [f"{stem}Pooling{rank}D" for stem in stems for rank in (1, 2, 3)]


def _pool(g: Builder, layer: LayerCall, x: Value, window: Window, layout: Layout) -> Value:
    if "Max" in layer.op:
        return max_pool(g, x, window=window, layout=layout)
    return average_pool(g, x, window=window, layout=layout, count_padding=False)


@keras_layer(*_names("Max", "Average"))
def pool(g: Builder, layer: LayerCall, x: Value) -> Value:
    return _pool(g, layer, x, pooling_window(layer), layer.layout)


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
    x, wanted = _entered(g, layer, x), layer.sizes("output_size", spatial_rank(layer))
    sizes = [size or 0 for size in g.shape(x)[2:]]
    if not all(sizes):
        raise RegraftError("its input's sizes must be known before the run", "fix them with --shape")
    if all(size % count == 0 for size, count in zip(sizes, wanted, strict=True)):
        kernel = [size // count for size, count in zip(sizes, wanted, strict=True)]
        return layer.layout.leave(g, _pool(g, layer, x, Window.of(kernel, strides=kernel), CHANNELS_FIRST))
    op = "ReduceMax" if "Max" in layer.op else "ReduceMean"
    for axis, (size, count) in enumerate(zip(sizes, wanted, strict=True), 2):
        places = range(within("output_size", count, 1, MOST_RESULTS))
        windows = (part(g, x, axis, at * size // count, -(-(at + 1) * size // count)) for at in places)
        x = g.op("Concat", *(g.op(op, cells, [axis]) for cells in windows), axis=axis)
    return layer.layout.leave(g, x)
