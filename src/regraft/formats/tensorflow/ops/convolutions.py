"""Convolutions, their transposes, and the gradients of their kernels, which are (space..., in / groups, out)."""

from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.core.window import Window
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.windows import layout_of, window_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops.convolution import convolve, convolve_transposed, depthwise_kernel
from regraft.ops.layout import CHANNELS_FIRST, Layout
from regraft.ops.operands import ranked
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, entries, fixed, known_size, product
from regraft.ops.windows import padded


def geometry(node: Node, kernel: Sequence[Size]) -> tuple[Window, Layout]:
    node.ignore("use_cudnn_on_gpu")
    layout = layout_of(node, len(kernel) - 2)
    return window_of(node, layout, kernel[:-2]), layout


def _rank(node: Node) -> int:
    return 5 if "3D" in node.op else 4


def _grouped(g: Builder, node: Node, kernel: Value) -> Value:
    return depthwise_kernel(g, kernel) if "Depthwise" in node.op else kernel


def _groups(node: Node, channels: Size, kernel: Sequence[Size]) -> int:
    """Only a depthwise op says that it has groups. The others have as many as the input's channels make."""
    each, depthwise = kernel[-2], "Depthwise" in node.op
    if isinstance(channels, int) and isinstance(each, int):
        if each == 0 or channels % each or (depthwise and channels != each):
            raise RegraftError(
                f"an input with {channels} channels does not fit a kernel of {shape_text(fixed(kernel))}"
            )
        return channels if depthwise else channels // each
    if not depthwise:
        return int(node.attr("groups", 1))
    return known_size(each if isinstance(each, int) else channels, "the number of channels")


@tensorflow_op("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolution(g: Builder, node: Node, x: Value, kernel: Value) -> Value:
    node.choice("batch_dims", 1)
    node.ignore("groups")
    shape = g.sizes(kernel if node.op == "Conv" else ranked(g, kernel, _rank(node)))
    window, layout = geometry(node, shape)
    groups = _groups(node, g.size(layout.enter(g, x, len(shape)), 1), shape)
    return convolve(g, x, _grouped(g, node, kernel), window=window, layout=layout, kernel_layout="hwio", groups=groups)


@tensorflow_op("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(g: Builder, node: Node, input_sizes: Value, kernel: Value, y: Value) -> Value:
    shape = g.sizes(ranked(g, kernel, _rank(node)))
    window, layout = geometry(node, shape)
    if input_sizes.shape == (2,):
        channels, sizes = shape[-2], entries(g, input_sizes)
    else:
        _, channels, *sizes = layout.reorder(entries(g, input_sizes, len(shape)))
    y, kernel, groups = layout.enter(g, y, len(shape)), _grouped(g, node, kernel), _groups(node, channels, shape)
    x = convolve_transposed(
        g, y, kernel, window=window, layout=CHANNELS_FIRST, kernel_layout="hwoi", groups=groups, sizes=sizes
    )
    return layout.leave(g, g.declare(x, fixed([g.size(y, 0), channels, *sizes])))


@tensorflow_op("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def kernel_gradient(g: Builder, node: Node, x: Value, kernel_sizes: Value, dy: Value) -> Value:
    """A convolution of the input with the gradient, in which batch and channels swap, as do strides and dilations."""
    shape = entries(g, kernel_sizes, _rank(node))
    window, layout = geometry(node, shape)
    x, dy = padded(g, layout.enter(g, x, len(shape)), window), layout.enter(g, dy, len(shape))
    batch, channels, *space = g.sizes(x)
    groups, axes = _groups(node, channels, shape), list(range(2, len(shape)))
    each = compute(g, lambda n: n // groups, channels)
    x = g.transpose(reshape(g, x, [batch, groups, each, *space]), [2, 1, 0, *(axis + 1 for axis in axes)])
    x = reshape(g, x, [each, product(g, [groups, batch]), *space])
    dy = g.transpose(dy, [1, 0, *axes])
    whole = g.op("Conv", x, dy, group=groups, strides=window.dilations, dilations=window.strides)
    wanted = g.op("Slice", ranked(g, whole, len(shape)), [0] * len(axes), list(window.kernel), axes)
    return reshape(g, g.transpose(wanted, [*axes, 0, 1]), shape)
