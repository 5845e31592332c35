"""Max and average pools.

Rounding the number of windows up comes down to padding more at the end and rounding down. That extra padding is the
*overhang*. It can hold for every size of input, and no average counts it.
"""

from collections.abc import Sequence
from dataclasses import replace

from regraft.core.window import Window
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, smaller
from regraft.ops.layout import CHANNELS_FIRST, Layout
from regraft.ops.resize import mix_cells
from regraft.ops.shapes import count_to
from regraft.ops.windows import padded, window_attributes


def ceil_overhang(window: Window, sizes: Sequence[int | None], *, drop_outside: bool) -> list[int]:
    """The overhang that rounds up. With `drop_outside` there is no last window that starts past the input."""
    overhang = []
    for size, span, stride, (before, after) in zip(sizes, window.spans, window.strides, window.pads, strict=True):
        extra = min(stride - 1, span - 1 - after) if drop_outside else stride - 1
        unread = 0 if size is None else (before + size + after + extra - span) % stride
        overhang.append(max(extra - unread, 0))
    return overhang


def with_overhang(window: Window, overhang: Sequence[int]) -> Window:
    pads = tuple((before, after + extra) for (before, after), extra in zip(window.pads, overhang, strict=True))
    return replace(window, pads=pads)


def max_pool(g: Builder, x: Value, *, window: Window, layout: Layout) -> Value:
    x = layout.enter(g, x, window.rank + 2)
    return layout.leave(g, g.op("MaxPool", x, **window_attributes(g, x, window)))


def max_pool_with_indices(g: Builder, x: Value, *, window: Window) -> list[Value]:
    """Of a channels-first `x`. The indices count through the whole of it, and the first of equal cells wins."""
    return g.ops("MaxPool", 2, x, **window_attributes(g, x, window))


def average_pool(
    g: Builder, x: Value, *, window: Window, layout: Layout, count_padding: bool, overhang: Sequence[int] = ()
) -> Value:
    """`count_padding` says whether the window's own padding is part of the divisor."""
    x = layout.enter(g, x, window.rank + 2)
    if any(overhang):
        if count_padding:
            x, window = padded(g, x, window), replace(window, pads=((0, 0),) * window.rank)
        window, count_padding = with_overhang(window, overhang), False
    return layout.leave(g, g.op("AveragePool", x, count_include_pad=count_padding, **window_attributes(g, x, window)))


def adaptive_max_pool(g: Builder, x: Value, bins: Sequence[int]) -> Value:
    """With the bins of `adaptive_average_pool`. A short bin repeats its last cell, so that all have one length."""
    if set(bins) == {1}:
        return g.op("GlobalMaxPool", x)
    for axis, count in enumerate(bins, 2):
        size, index = g.size(x, axis), Term(g, count_to(g, count)).op("Unsqueeze", [1])
        offsets = count_to(g, compute(g, lambda n, count: n // count + 2, size, count))
        cells = smaller(index * size // count + offsets, ((index + 1) * size - 1) // count)
        x = g.op("ReduceMax", g.op("Gather", x, cells.value, axis=axis), [axis + 1], keepdims=0)
    return x


def adaptive_average_pool(g: Builder, x: Value, bins: Sequence[int]) -> Value:
    """Of a channels-first `x`. Of n cells, bin i of m covers those from floor(i n / m) up to ceil((i + 1) n / m)."""
    if set(bins) == {1}:
        return g.op("GlobalAveragePool", x)
    pairs = list(zip(g.shape(x)[2:], bins, strict=True))
    if len(kernel := [size // count for size, count in pairs if size and size % count == 0]) == len(bins):
        return average_pool(g, x, window=Window.of(kernel, strides=kernel), layout=CHANNELS_FIRST, count_padding=False)
    for axis, count in enumerate(bins, 2):
        size, index = g.size(x, axis), Term(g, count_to(g, count))
        cell = Term(g, count_to(g, size)).op("Unsqueeze", [1])
        inside = (((cell + 1) * count > index * size) & (cell * count < (index + 1) * size)).cast(g.dtype(x))
        x = mix_cells(g, x, axis, (inside / inside.op("ReduceSum", [0])).value)
    return x
