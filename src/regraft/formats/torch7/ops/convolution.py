"""Convolutions. Their fields name the width first, and their kernels may be stored as matrices."""

from functools import partial

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.formats.torch7.ops.dense import from_zero
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops.convolution import convolve, convolve_locally, convolve_transposed
from regraft.ops.indexing import scatter_into_zeros
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.shapes import move_axis, reshape
from regraft.ops.sizes import Size


def window_of(m: Module) -> Window:
    """Old files have one `padding` or none, and may have no strides."""
    pads = [m.attr("padding")] * len(m.letters) if m.attr("padding", None) is not None else m.per_axis("pad", 0)
    window = Window.of(m.per_axis("k"), strides=m.per_axis("d", 1), dilations=m.per_axis("dilation", 1), before=pads)
    if min(*window.kernel, *window.strides, *window.dilations) < 1 or min(pads) < 0:
        raise RegraftError("its kernel, stride or padding is out of range")
    return window


def convolved(g: Builder, x: Value, kernel: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    return convolve(g, x, kernel, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="oihw", groups=groups)


def along_time(g: Builder, x: Value) -> Value:
    """Frames have their features last, and ONNX wants them before the time. This also turns them back."""
    return move_axis(g, x, -1, -2)


@torch7_layer("nn.SpatialConvolution", "nn.SpatialConvolutionMM", "nn.SpatialDilatedConvolution", "w2nn.EdgeFilter")
@torch7_layer("nn.VolumetricConvolution", "nn.VolumetricDilatedConvolution")
def convolution(g: Builder, m: Module, x: Value) -> Value:
    window, groups = window_of(m), m.attr("groups", 1)
    kernel = reshape(g, m.weight(), [m.attr("nOutputPlane"), m.attr("nInputPlane") // groups, *window.kernel])
    return m.batched(x, lambda x: convolved(g, x, kernel, m.optional("bias"), window, groups))


@torch7_layer("nn.SpatialDepthWiseConvolution")
def depthwise(g: Builder, m: Module, x: Value) -> Value:
    window, planes, each = window_of(m), m.attr("nInputPlane"), m.attr("nOutputPlane")

    def by_plane(weight: Value, *sizes: int) -> Value:
        return reshape(g, move_axis(g, reshape(g, weight, [each, planes, -1]), 0, 1), [planes * each, *sizes])

    kernel, bias = by_plane(m.weight(), 1, *window.kernel), m.optional("bias")
    return m.batched(x, lambda x: convolved(g, x, kernel, bias and by_plane(bias), window, planes))


def _connected_kernel(g: Builder, m: Module) -> Value:
    """Each row of `connTable` joins one input plane to one output plane. This gives (in, out, height, width)."""
    pairs = from_zero(g, m.weight("connTable"))
    shape = [m.attr("nInputPlane"), m.attr("nOutputPlane"), *m.per_axis("k")]
    return scatter_into_zeros(g, pairs, m.weight(), g.ints(shape))


@torch7_layer("nn.SpatialConvolutionMap")
def mapped_convolution(g: Builder, m: Module, x: Value) -> Value:
    kernel = move_axis(g, _connected_kernel(g, m), 0, 1)
    return m.batched(x, lambda x: convolved(g, x, kernel, m.optional("bias"), window_of(m)))


@torch7_layer("nn.SpatialFullConvolution", "nn.SpatialFullConvolutionMap", "nn.VolumetricFullConvolution")
def full_convolution(g: Builder, m: Module, x: Value, like: Value | None = None) -> Value:
    """`adj` adds cells at the end. A second input is there for its size, from which `adj` is worked out."""
    if "pW" in m.fields and "adjW" not in m.fields:
        raise RegraftError("it has the layout of 2015, in which its kernel's axes had another order")
    window, kernel = window_of(m), _connected_kernel(g, m) if "connTable" in m.fields else m.weight()
    spread = partial(convolve_transposed, window=window, layout=CHANNELS_FIRST, kernel_layout="iohw")

    def enlarge(x: Value) -> Value:
        sizes = [] if like is None else _sizes_like(g, x, like, window)
        return spread(
            g, x, kernel, m.optional("bias"), groups=m.attr("groups", 1), sizes=sizes, extra=m.per_axis("adj", 0)
        )

    return m.batched(x, enlarge)


def _sizes_like(g: Builder, x: Value, like: Value, window: Window) -> list[Size]:
    """The least sizes that fit, each with the `adj` that would bring it to that of `like`."""
    margins = [span - 2 * pad for span, pad in zip(window.spans, window.before, strict=True)]
    axes = zip(g.sizes(x)[2:], g.sizes(like)[-window.rank :], window.strides, margins, strict=True)
    return [
        compute(g, lambda n, goal, step, margin: (n - 1) * step + margin + (goal - margin) % step, *axis)
        for axis in axes
    ]


@torch7_layer("nn.SpatialConvolutionLocal")
def local_convolution(g: Builder, m: Module, x: Value) -> Value:
    window = window_of(m)
    kernel = reshape(g, m.weight(), [*m.per_axis("o"), m.attr("nOutputPlane"), m.attr("nInputPlane"), *window.kernel])
    return g.op("Add", m.batched(x, lambda x: convolve_locally(g, x, kernel, window=window)), m.weight("bias"))


@torch7_layer("nn.TemporalConvolution")
def temporal_convolution(g: Builder, m: Module, x: Value) -> Value:
    """cudnn's keeps a spatial convolution's fields, with the time as the height."""
    letter = "H" if "kH" in m.fields else "W"
    window = Window.of([m.attr(f"k{letter}")], strides=[m.attr(f"d{letter}")], before=[m.attr("padH", 0)])
    stored = [m.attr("outputFrameSize"), *window.kernel, m.attr("inputFrameSize")]
    kernel = along_time(g, reshape(g, m.weight(), stored))
    return along_time(g, m.batched(along_time(g, x), lambda x: convolved(g, x, kernel, m.optional("bias"), window)))


@torch7_layer("nn.TemporalRowConvolution")
def row_convolution(g: Builder, m: Module, x: Value) -> Value:
    def turned(x: Value) -> Value:
        return x if m.attr("featFirst", False) else along_time(g, x)

    weights, groups = (m.weight(), m.optional("bias")), m.attr("inputFrameSize")
    return turned(m.batched(turned(x), lambda x: convolved(g, x, *weights, window_of(m), groups)))
