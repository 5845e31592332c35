"""Convolutions and pools.

A `full` pool rounds the number of windows up and, unlike Caffe's, keeps a last one that starts past the input. An
average counts the padding but not the overhang. A window with nothing in it gives 0, or for a maximum the lowest float.
"""

import itertools
import math
from dataclasses import replace

from regraft.core.dataflow import Node
from regraft.core.window import Window
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import flag, integer, integers, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger
from regraft.ops.convolution import convolve, convolve_transposed
from regraft.ops.deformable import deformable_convolution
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout
from regraft.ops.operands import limits, ranked, within
from regraft.ops.padding import crop_space, pad_space
from regraft.ops.pooling import adaptive_average_pool, average_pool, ceil_overhang, max_pool, with_overhang
from regraft.ops.shapes import full
from regraft.ops.sizes import known_size
from regraft.ops.windows import padded, spatial_sizes


def _layout(node: Node) -> Layout:
    name = node.choice("layout", None, "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC")
    return CHANNELS_LAST if name and name.endswith("C") else CHANNELS_FIRST


def _window(node: Node) -> Window:
    kernel, strides, dilations, pads = (integers(node, name) for name in ("kernel", "stride", "dilate", "pad"))
    need(kernel and {len(strides), len(dilations), len(pads)} <= {0, len(kernel)}, "its settings differ in length")
    need(min(kernel + strides + dilations) > 0 and min(pads, default=0) >= 0, "a size of its window is not positive")
    return Window.of(kernel, strides=strides, dilations=dilations, before=pads)


def _checked_bias(g: Builder, node: Node, bias: Value | None, no_bias: bool = False) -> Value | None:
    need(flag(node, "no_bias", no_bias) == (bias is None), "no_bias does not fit its inputs")
    return bias and g.declare(bias, (integer(node, "num_filter"),))


@mxnet_op("Convolution")
def convolution(g: Builder, node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    window, layout, groups = _window(node), _layout(node), integer(node, "num_group", 1)
    x, kernel = (layout.enter(g, operand, window.rank + 2) for operand in (x, kernel))
    channels = g.shape(g.declare(kernel, (integer(node, "num_filter"), None, *window.kernel)))[1]
    g.declare(x, (None, channels and channels * groups, *(None,) * window.rank))
    bias = _checked_bias(g, node, bias)
    y = convolve(g, x, kernel, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="oihw", groups=groups)
    return layout.leave(g, y)


@mxnet_op("Deconvolution")
def deconvolution(g: Builder, node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    window, layout, groups = _window(node), _layout(node), integer(node, "num_group", 1)
    x, kernel = (layout.enter(g, operand, window.rank + 2) for operand in (x, kernel))
    channels = g.shape(g.declare(kernel, (None, integer(node, "num_filter") // groups, *window.kernel)))[0]
    sizes = g.shape(g.declare(x, (None, channels, *(None,) * window.rank)))[2:]
    extra = integers(node, "adj")[: window.rank]
    if any(target := integers(node, "target_shape")):
        known = [known_size(size, "with a target_shape, its input's sizes") for size in sizes]
        axes = zip(known, window.strides, window.spans, target, strict=True)
        excess = [stride * (size - 1) + span - wanted for size, stride, span, wanted in axes]
        need(min(excess) >= 0, "its target_shape is too large")
        window, extra = replace(window, pads=tuple(((cells + 1) // 2, cells // 2) for cells in excess)), ()
    bias = _checked_bias(g, node, bias, no_bias=True)
    y = convolve_transposed(
        g, x, kernel, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="iohw", groups=groups, extra=extra
    )
    return layout.leave(g, y)


@mxnet_op("DeformableConvolution", "ModulatedDeformableConvolution")
def deformable(g: Builder, node: Node, x: Value, offsets: Value, *rest: Value) -> Value:
    mask, (kernel, *bias) = (rest[0], rest[1:]) if node.op.startswith("Modulated") else (None, rest)
    window, groups = _window(node), integer(node, "num_group", 1)
    need(window.rank == 2 and _layout(node) is CHANNELS_FIRST, "it must be on NCHW images")
    node.ignore("im2col_step")
    return deformable_convolution(
        g,
        ranked(g, x, 4),
        offsets,
        g.declare(kernel, (integer(node, "num_filter"), None, *window.kernel)),
        _checked_bias(g, node, bias[0] if bias else None),
        mask=mask,
        window=window,
        groups=groups,
        offset_groups=integer(node, "num_deformable_group", 1),
    )


@mxnet_op("Correlation")
def correlation(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """FlowNet's. Each channel compares the patches of `a` with those of `b` at one displacement."""
    reach, step = integer(node, "max_displacement", 1), integer(node, "stride2", 1)
    within("max_displacement / stride2", reach // step, 0, 16)
    pads = [integer(node, "pad_size", 0)] * 2
    a, b = (pad_space(g, ranked(g, x, 4), pads, pads) for x in (a, b))
    still, is_product = Term(g, crop_space(g, a, [reach] * 2, [reach] * 2)), flag(node, "is_multiply", True)
    maps = []
    for shift in itertools.product(range(reach % step, 2 * reach + 1, step), repeat=2):
        moved = crop_space(g, b, shift, [2 * reach - cells for cells in shift])
        maps.append((still * moved if is_product else abs(still - moved)).op("ReduceMean", [1]).value)
    window = Window.of([integer(node, "kernel_size", 1)] * 2, strides=[integer(node, "stride1", 1)] * 2)
    return average_pool(g, g.op("Concat", *maps, axis=1), window=window, layout=CHANNELS_FIRST, count_padding=False)


@mxnet_op("Pooling", "Pooling_v1")
def pooling(g: Builder, node: Node, x: Value) -> Value:
    kind, layout = node.choice("pool_type", "max", "avg", "sum", "lp"), _layout(node)
    power = node.choice("p_value", 1, 2, 3, None) if kind == "lp" else 1
    node.ignore("p_value", "count_include_pad")
    x = layout.enter(g, x if power == 1 else g.op("Pow", x, float(power)))
    y = Term(g, _global_pool(g, node, x, kind) if flag(node, "global_pool") else _pool(g, node, x, kind))
    return layout.leave(g, (y if power == 1 else y.op("Sign") * abs(y).op("Pow", 1 / power)).value)


def _global_pool(g: Builder, node: Node, x: Value, kind: str) -> Value:
    node.ignore("kernel", "stride", "pad", "pooling_convention")
    if kind in ("max", "avg"):
        return g.op("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)
    return g.op("ReduceSum", x, list(range(2, g.rank(x))))


def _pool(g: Builder, node: Node, x: Value, kind: str) -> Value:
    window, convention = _window(node), node.choice("pooling_convention", "valid", "full", "same")
    sizes, overhang = g.shape(ranked(g, x, window.rank + 2))[2:], [0] * window.rank
    if convention == "same":
        need(window.pads == ((0, 0),), "pooling_convention=same is only for one axis with no padding")
        overhang = [window.kernel[0] - 1]
    else:
        axes = zip(sizes, window.before, window.kernel, strict=True)
        need(all(n is None or n + 2 * pad >= size for n, pad, size in axes), "its kernel is larger than its input")
        overhang = ceil_overhang(window, sizes, drop_outside=False) if convention == "full" else overhang
    bare, is_old = replace(window, pads=((0, 0),) * window.rank), node.op == "Pooling_v1"
    if is_old:  # it pads with zeros, and always divides by the whole kernel
        x, window = padded(g, x, window, 0.0), bare
    whole = with_overhang(window, overhang)
    has_empty = any(pad >= size for pad, size in zip(whole.after, window.kernel, strict=True))
    if kind == "max":
        x = padded(g, x, whole, float(limits(g.dtype(x)).min)) if has_empty else x
        return max_pool(g, x, window=bare if has_empty else whole, layout=CHANNELS_FIRST)
    counted = flag(node, "count_include_pad", True)
    if kind == "avg" and not has_empty and not is_old:
        return average_pool(g, x, window=window, layout=CHANNELS_FIRST, count_padding=counted, overhang=overhang)

    def means(y: Value, pads: Window) -> Term:
        return Term(
            g, average_pool(g, padded(g, y, pads, 0.0), window=bare, layout=CHANNELS_FIRST, count_padding=False)
        )

    if kind != "avg" or is_old:
        return (means(x, whole) if kind == "avg" else means(x, whole) * math.prod(window.kernel)).value
    ones = full(g, [1, 1, *spatial_sizes(g, x)], 1, g.dtype(x))
    shares = means(padded(g, ones, window, 1.0), with_overhang(bare, overhang)) if counted else means(ones, whole)
    return (means(x, whole) / larger(shares, 1 / math.prod(window.kernel))).value


@mxnet_op("AdaptiveAvgPooling2D")
def adaptive_pooling(g: Builder, node: Node, x: Value) -> Value:
    return adaptive_average_pool(g, ranked(g, x, 4), (integers(node, "output_size", 1) * 2)[:2])
