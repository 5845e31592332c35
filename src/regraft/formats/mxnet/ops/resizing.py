"""Resizing and warping images."""

from collections.abc import Callable
from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.window import Window
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import flag, integer, integers, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute
from regraft.ops.convolution import convolve_transposed
from regraft.ops.elementwise import fold
from regraft.ops.joining import stack
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import ranked
from regraft.ops.resize import Coordinates, interpolate, real_range, real_size, upsample
from regraft.ops.shapes import full, reshape
from regraft.ops.sizes import Size, number
from regraft.ops.slicing import part


@mxnet_op("UpSampling")
def upsampling(g: Builder, node: Node, x: Value, *others: Value) -> Value:
    """Bilinear is a deconvolution with whatever weights are stored. Nearest brings all its inputs to one size."""
    scale, mode, x = integer(node, "scale"), node.choice("multi_input_mode", "concat", "sum"), ranked(g, x, 4)
    need(scale > 0, "scale must be positive")
    groups = integer(node, "num_filter", 0)
    if node.choice("sample_type", "nearest", "bilinear") == "bilinear":
        window = Window.of([2 * scale - scale % 2] * 2, strides=[scale] * 2, before=[scale // 2] * 2)
        kernel = g.declare(g.cast(others[0], g.dtype(x)), (g.shape(x)[1], 1, *window.kernel))
        need(groups == g.shape(kernel)[0], "num_filter must be the number of channels")
        return convolve_transposed(
            g, x, kernel, window=window, layout=CHANNELS_FIRST, kernel_layout="iohw", groups=groups
        )
    y = upsample(g, x, factors=[scale] * 2, layout=CHANNELS_FIRST)
    ys = [y, *(interpolate(g, z, g.sizes(y)[2:], method="nearest", coordinates="asymmetric") for z in others)]
    return fold(g, "add", ys) if mode == "sum" else g.op("Concat", *ys, axis=1)


_PARITIES: dict[str, Callable[[Any], Any]] = {
    "to_even_down": lambda size: size - size % 2,
    "to_even_up": lambda size: size + size % 2,
    "to_odd_down": lambda size: size - 1 + size % 2,
    "to_odd_up": lambda size: size + 1 - size % 2,
}


@mxnet_op("BilinearResize2D")
def bilinear_resize(g: Builder, node: Node, x: Value, like: Value | None = None) -> Value:
    x, sizes = ranked(g, x, 4), []
    for axis, side in ((2, "height"), (3, "width")):
        sizes.append(_new_size(g, node, g.size(x, axis), side) if like is None else g.size(like, axis))
        if sizes[-1] == 1:  # a lone cell is the first, and not the middle
            x = part(g, x, axis, 0, 1)
    node.ignore("mode", "height", "width", "scale_height", "scale_width")
    coordinates: Coordinates = "align_corners" if flag(node, "align_corners", True) else "half_pixel"
    return interpolate(g, x, sizes, method="linear", coordinates=coordinates)


def _new_size(g: Builder, node: Node, size: Size, side: str) -> Size:
    mode = node.choice("mode", "size", "odd_scale", *_PARITIES)
    if mode in _PARITIES:
        return number(g, compute(g, _PARITIES[mode], size))
    if mode == "size" and node.attr("scale_height", None) is None:
        return integer(node, side, 1)
    odd = Term(g, g.ints([size])) % (2 if mode == "odd_scale" else 1)
    scaled = (real_size(g, size) - odd.cast(np.float32)) * node.attr(f"scale_{side}")
    return number(g, (scaled.cast(np.int64) + odd).value)


def _plane(g: Builder, height: Size, width: Size) -> list[Term]:
    """x and y of each cell, from -1 to 1."""
    across, down = (real_range(g, n) * (2 / (real_size(g, n) - 1)) - 1 for n in (width, height))
    return [axis.op("Expand", g.ints([height, width])) for axis in (across, down.op("Unsqueeze", [1]))]


@mxnet_op("GridGenerator")
def grid_generator(g: Builder, node: Node, x: Value) -> Value:
    shape = integers(node, "target_shape")
    if node.choice("transform_type", "affine", "warp") == "affine":
        need(len(shape) == 2 and min(shape) > 1, "target_shape must be two sizes above 1")
        cells = stack(g, [*(axis.value for axis in _plane(g, *shape)), full(g, shape, 1, g.dtype(x))], axis=0)
        batch = g.size(x, 0)
        return reshape(g, g.op("MatMul", reshape(g, x, [batch, 2, 3]), reshape(g, cells, [3, -1])), [batch, 2, *shape])
    height, width = g.sizes(ranked(g, x, 4))[2:]
    reach = (Term(g, reshape(g, g.ints([width, height]), [2, 1, 1])).cast(np.float32) - 1) / 2
    return (Term(g, x) / reach + stack(g, [axis.value for axis in _plane(g, height, width)], axis=0)).value


@mxnet_op("BilinearSampler")
def bilinear_sampler(g: Builder, node: Node, x: Value, grid: Value) -> Value:
    return g.op("GridSample", ranked(g, x, 4), g.transpose(grid, [0, 2, 3, 1]), align_corners=1)


@mxnet_op("SpatialTransformer")
def spatial_transformer(g: Builder, node: Node, x: Value, matrices: Value) -> Value:
    node.choice("sampler_type", "bilinear")
    return bilinear_sampler(g, node, x, grid_generator(g, node, matrices))
