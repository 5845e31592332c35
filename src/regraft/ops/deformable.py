"""Deformable convolution, in which each cell of the kernel reads the image at an offset of its own."""

import math

import numpy as np

from regraft.core.window import Window, output_size
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, where
from regraft.ops.joining import stack
from regraft.ops.resize import real_range, real_size
from regraft.ops.shapes import reshape
from regraft.ops.sizes import fixed, product


def deformable_convolution(
    g: Builder,
    x: Value,
    offsets: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    mask: Value | None = None,
    window: Window,
    groups: int = 1,
    offset_groups: int = 1,
) -> Value:
    """Of NCHW images. The channels of `offsets` run over the offset groups, then the kernel's cells, then y and x.

    With a `mask` it is the second version, in which the image fades to zero over one cell. In the first, its last cells
    hold up to the edge, and beyond that it is zero.
    """
    (batch, channels, *plane), cells = g.sizes(x), math.prod(window.kernel)
    axes = zip(plane, window.pads, window.spans, window.strides, strict=True)
    places = [compute(g, lambda n, *rest: output_size(n + sum(rest[0]), *rest[1:]), *axis) for axis in axes]
    g.declare(offsets, (None, offset_groups * cells * 2, *fixed(places)))
    images, count = product(g, [batch, offset_groups]), product(g, places)
    offsets = reshape(g, offsets, [images, cells, 2, *places])
    grid, inside = [], []
    for axis, taps in enumerate(np.indices(window.kernel).reshape(2, -1, 1, 1)):
        starts = real_range(g, places[axis]).op("Unsqueeze", [1 - axis]) * window.strides[axis] - window.before[axis]
        place = starts + (taps * window.dilations[axis]).astype(np.float32) + g.op("Gather", offsets, axis, axis=2)
        inside.append((place >= 0) & (place < real_size(g, plane[axis])))
        grid.append(reshape(g, ((2 * place + 1) / real_size(g, plane[axis]) - 1).value, [images, cells, count]))
    x = reshape(g, x, [images, compute(g, lambda n: n // offset_groups, channels), *plane])
    samples = g.op("GridSample", x, stack(g, grid[::-1], axis=3), padding_mode="zeros" if mask else "border")
    if mask is None:
        weighted = where(Term(g, reshape(g, (inside[0] & inside[1]).value, [images, 1, cells, count])), samples, 0)
    else:
        weighted = Term(g, samples) * reshape(g, mask, [images, 1, cells, count])
    columns = reshape(g, weighted.value, [batch, product(g, [channels, cells]), *places])
    return g.op("Conv", columns, reshape(g, kernel, [g.size(kernel, 0), -1, 1, 1]), bias, group=groups)
