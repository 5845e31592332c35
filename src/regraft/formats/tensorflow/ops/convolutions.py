"""Convolutions, their transposes, and the gradients of their kernels.

TensorFlow's kernels are (space..., in / groups, out), and ONNX's (out, in / groups, space...).
"""

from collections.abc import Sequence
from typing import Any

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import ranked
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, entries, fixed, product
from regraft.ops.windows import Layout, Window


def window_of(node: Node, kernel: Sequence[Size]) -> Window:
    ignore(node, "use_cudnn_on_gpu")
    extent = [size for size in kernel[:-2] if isinstance(size, int)]
    if len(extent) != len(kernel) - 2:
        raise RegraftError("the kernel's size must be known before the run", "fix the inputs with --shape or --pin")
    return Window.of(node, Layout.of(node, len(extent)), extent)


def _kernel_sizes(g: Builder, node: Node, kernel: Value) -> list[Size]:
    return g.sizes(kernel if node.op == "Conv" else ranked(g, kernel, 5 if "3D" in node.op else 4))


def _onnx_kernel(g: Builder, node: Node, kernel: Value) -> Value:
    *space, inputs, outputs = _kernel_sizes(g, node, kernel)
    if "Depthwise" in node.op:
        kernel = reshape(g, kernel, [*space, 1, product(g, [inputs, outputs])])
    return g.transpose(kernel, [len(space) + 1, len(space), *range(len(space))])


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
    if isinstance(known := each if isinstance(each, int) else channels, int):
        return known
    raise RegraftError("the number of channels must be known before the run", "fix the inputs with --shape")


@tensorflow_op("Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolution(g: Builder, node: Node, x: Value, kernel: Value) -> Value:
    node.choice("batch_dims", 1)
    ignore(node, "groups")
    shape = _kernel_sizes(g, node, kernel)
    window = window_of(node, shape)
    x = window.layout.enter(g, x)
    groups = _groups(node, g.size(x, 1), shape)
    y = g.op("Conv", x, _onnx_kernel(g, node, kernel), group=groups, **window.attributes(g, x))
    return window.layout.leave(g, y)


@tensorflow_op("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(g: Builder, node: Node, input_sizes: Value, kernel: Value, y: Value) -> Value:
    shape = _kernel_sizes(g, node, kernel)
    window = window_of(node, shape)
    if input_sizes.shape == (2,):
        channels, space = shape[-2], entries(g, input_sizes)
    else:
        _, channels, *space = window.layout.reorder(entries(g, input_sizes, len(shape)))
    y = window.layout.enter(g, y)
    x = spread(g, window, y, _onnx_kernel(g, node, kernel), space, _groups(node, channels, shape))
    return window.layout.leave(g, g.declare(x, fixed([g.size(y, 0), channels, *space])))


def spread(g: Builder, window: Window, y: Value, kernel: Value, space: Sequence[Size], groups: int = 1) -> Value:
    """The transpose of a convolution whose input had the sizes `space`. All is in ONNX's layout."""
    pads, count = window.padding(g, space), len(space)
    common = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations, "group": groups}
    if window.pads is None:
        g.hint(padding="SAME")
    known = [size for size in (*space, *pads) if isinstance(size, int)]
    if len(known) < 3 * count:
        whole = g.op("ConvTranspose", y, kernel, output_padding=[stride - 1 for stride in window.strides], **common)
        stops = [compute(g, lambda a, b: a + b, *pair) for pair in zip(pads, space, strict=False)]
        return g.op("Slice", whole, g.ints(pads[:count]), g.ints(stops), list(range(2, count + 2)))
    cells, excess = [], []
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        size, before, after = known[axis::count]
        cells.append((size + before + after - span) // stride + 1)
        excess.append((cells[-1] - 1) * stride + span - before - size)
    return g.op(
        "ConvTranspose",
        g.declare(y, (None, None, *cells)),
        kernel,
        pads=[*pads[:count], *(max(n, 0) for n in excess)],
        output_padding=[max(-n, 0) for n in excess] if min(excess) < 0 else None,
        **common,
    )


@tensorflow_op("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def kernel_gradient(g: Builder, node: Node, x: Value, kernel_sizes: Value, dy: Value) -> Any:
    """A convolution of the input with the gradient, in which batch and channels swap, as do strides and dilations."""
    shape = entries(g, kernel_sizes, 5 if "3D" in node.op else 4)
    window = window_of(node, shape)
    x, dy = window.pad(g, window.layout.enter(g, x)), window.layout.enter(g, dy)
    batch, channels, *space = g.sizes(x)
    groups, axes = _groups(node, channels, shape), list(range(2, len(shape)))
    each = compute(g, lambda n: n // groups, channels)
    x = g.transpose(reshape(g, x, [batch, groups, each, *space]), [2, 1, 0, *(axis + 1 for axis in axes)])
    x = reshape(g, x, [each, product(g, [groups, batch]), *space])
    dy = g.transpose(dy, [1, 0, *axes])
    whole = g.op("Conv", x, dy, group=groups, strides=window.dilations, dilations=window.strides)
    wanted = g.op("Slice", ranked(g, whole, len(shape)), [0] * len(axes), list(window.kernel), axes)
    return reshape(g, g.transpose(wanted, [*axes, 0, 1]), shape)
