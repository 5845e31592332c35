"""Convolution and its transpose, over any number of axes.

A kernel's layout is named by its axes, as in "hwio" or "oihw". `i` is the channels that the layer reads and `o` those
that it makes, for a transposed convolution too. `hw` stands for all the spatial axes, however many there are.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from regraft.core.window import Window, output_size
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops.layout import Layout
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, fixed, product
from regraft.ops.windows import patches, spatial_sizes, window_attributes, window_pads

KernelLayout = Literal["hwio", "hwoi", "ihwo", "iohw", "ohwi", "oihw"]


def reorder_kernel(g: Builder, kernel: Value, source: KernelLayout, target: KernelLayout) -> Value:
    space = "".join(map(str, range(g.rank(kernel) - 2)))
    have, want = source.replace("hw", space), target.replace("hw", space)
    return kernel if source == target else g.transpose(kernel, [have.index(axis) for axis in want])


def depthwise_kernel(g: Builder, kernel: Value) -> Value:
    """From (space..., channels, multiplier) to the "hwio" kernel of a convolution with a group for each channel."""
    *space, channels, multiplier = g.sizes(kernel)
    return reshape(g, kernel, [*space, 1, product(g, [channels, multiplier])])


def convolve(
    g: Builder,
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    window: Window,
    layout: Layout,
    kernel_layout: KernelLayout,
    groups: int = 1,
) -> Value:
    """The kernel's `i` axis holds the channels of one group."""
    x, kernel = layout.enter(g, x, window.rank + 2), reorder_kernel(g, kernel, kernel_layout, "oihw")
    return layout.leave(g, g.op("Conv", x, kernel, bias, group=groups, **window_attributes(g, x, window)))


def convolve_transposed(
    g: Builder,
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    window: Window,
    layout: Layout,
    kernel_layout: KernelLayout,
    groups: int = 1,
    sizes: Sequence[Size] = (),
    extra: Sequence[int] = (),
) -> Value:
    """The transpose of the convolution by `window` over an input of the spatial `sizes`, which the result then has.

    By default they are the least that fit plus `extra`, or with SAME the sizes of `x` times the strides. The kernel's
    `o` axis holds the channels of one group.
    """
    x, kernel = layout.enter(g, x, window.rank + 2), reorder_kernel(g, kernel, kernel_layout, "iohw")
    if window.same and not sizes:
        sizes = [product(g, pair) for pair in zip(spatial_sizes(g, x), window.strides, strict=True)]
    spread = partial(
        g.op, "ConvTranspose", kernel_shape=window.kernel, strides=window.strides, dilations=window.dilations
    )
    before, _ = window_pads(g, window, sizes)
    known = [size for size in sizes if isinstance(size, int)]
    if len(known) == len(sizes):
        if sizes:
            places, excess = _places_and_excess(window, known)
            x = g.declare(x, (None, None, *places))
        else:
            excess = [pad - more for pad, more in zip(window.after, extra or [0] * window.rank, strict=True)]
        after = [max(cells, 0) for cells in excess]
        missing = [max(-cells, 0) for cells in excess] if min(excess) < 0 else None
        y = spread(x, kernel, bias, group=groups, pads=before + after, output_padding=missing)
    else:
        y = spread(x, kernel, bias, group=groups, output_padding=[step - 1 for step in window.strides])
        stops = [compute(g, lambda a, b: a + b, *pair) for pair in zip(before, sizes, strict=True)]
        y = g.op("Slice", y, g.ints(before), g.ints(stops), list(range(2, window.rank + 2)))
    return layout.leave(g, y)


def convolve_locally(g: Builder, x: Value, kernel: Value, *, window: Window) -> Value:
    """Of a channels-first `x`, with a kernel for each place: `kernel` is (places..., out, in, window...)."""
    places, (out, *seen) = g.sizes(kernel)[: window.rank], g.sizes(kernel)[window.rank :]
    cells = g.declare(patches(g, x, window), (None, *fixed([seen[0], *places, *window.kernel])))
    cells = g.transpose(cells, [*range(2, window.rank + 2), 0, 1, *range(window.rank + 2, g.rank(cells))])
    count, width = product(g, places), product(g, seen)
    matrices = g.transpose(reshape(g, kernel, [count, out, width]), [0, 2, 1])
    y = g.op("MatMul", reshape(g, cells, [count, g.size(x, 0), width]), matrices)
    return reshape(g, g.transpose(y, [1, 2, 0]), [g.size(x, 0), out, *places])


def _places_and_excess(window: Window, sizes: Sequence[int]) -> tuple[list[int], list[int]]:
    """For each axis, how many windows fit in the padded input, and how far the last one reaches past its end."""
    places, excess = [], []
    axes = zip(sizes, window.pads_for(sizes), window.spans, window.strides, strict=True)
    for size, (before, after), span, stride in axes:
        places.append(output_size(before + size + after, span, stride))
        excess.append((places[-1] - 1) * stride + span - before - size)
    return places, excess
