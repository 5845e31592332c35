"""Max and average pools.

Rounding the number of windows up comes down to padding more at the end and rounding down. That extra padding is the
*overhang*. It can hold for every size of input, and no average counts it.
"""

from collections.abc import Sequence
from dataclasses import replace

from regraft.core.window import Window
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.layout import Layout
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
            x, window = padded(g, x, window, 0.0), replace(window, pads=((0, 0),) * window.rank)
        window, count_padding = with_overhang(window, overhang), False
    return layout.leave(g, g.op("AveragePool", x, count_include_pad=count_padding, **window_attributes(g, x, window)))
