"""Convolutions, pools, dense layers, and the ops that resize images or move their blocks."""

from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.core.window import Window
from regraft.formats.tflite import tflite_op
from regraft.formats.tflite.ops.activations import clamped
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import blocks, dense, pooling, resize
from regraft.ops.convolution import KernelLayout, convolve, convolve_transposed
from regraft.ops.layout import CHANNELS_LAST
from regraft.ops.operands import integers, ranked
from regraft.ops.shapes import reshape
from regraft.ops.sizes import entries, known_size


def _window(node: Node, kernel: Sequence[int | None]) -> Window:
    axes, sizes = "dhw"[-len(kernel) :], [known_size(size, "the kernel's size") for size in kernel]
    strides = [node.attr(f"stride_{axis}") for axis in axes]
    dilations = [node.attr(f"dilation_{axis}_factor", 1) for axis in axes]
    if min(*sizes, *strides, *dilations) < 1:
        raise RegraftError(f"its window {sizes}, strides {strides} and dilations {dilations} must all be positive")
    is_same = node.choice("padding", "SAME", "VALID") == "SAME"
    return Window.of(sizes, strides=strides, dilations=dilations, same="SAME_UPPER" if is_same else None)


def _channels(g: Builder, x: Value) -> int | None:
    return g.shape(ranked(g, x, 4))[-1]


def _vector(g: Builder, bias: Value | None) -> Value | None:
    """The interpreter minds only how many values a bias has."""
    return None if bias is None else reshape(g, bias, [-1])


@tflite_op("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(g: Builder, node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    """The groups follow from the shapes. `depth_multiplier` counts only where the channels are not known."""
    first, *space, last = g.shape(ranked(g, kernel, 4))
    channels, multiplier = _channels(g, x), node.attr("depth_multiplier", 0)
    layout: KernelLayout = "ohwi" if node.op == "CONV_2D" else "ihwo"
    if node.op == "CONV_2D":
        groups, outputs, each = channels // last if channels and last else 1, first, last
    else:
        groups, outputs, each = channels or (last or 0) // max(multiplier, 1), last, first
    if not groups or (outputs or 0) % groups or (channels and each and channels != groups * each):
        raise RegraftError(f"an input with {channels} channels does not fit a kernel of {shape_text(g.shape(kernel))}")
    window = _window(node, space)
    y = convolve(
        g, x, kernel, _vector(g, bias), window=window, layout=CHANNELS_LAST, kernel_layout=layout, groups=groups
    )
    return clamped(g, node, y)


@tflite_op("CONV_3D")
def convolution_3d(g: Builder, node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    window = _window(node, g.shape(ranked(g, kernel, 5))[:3])
    y = convolve(g, x, kernel, _vector(g, bias), window=window, layout=CHANNELS_LAST, kernel_layout="hwio")
    return clamped(g, node, y)


@tflite_op("CONV_3D_TRANSPOSE", "TRANSPOSE_CONV")
def transposed_convolution(
    g: Builder, node: Node, shape: Value, kernel: Value, x: Value, bias: Value | None = None
) -> Value:
    layout: KernelLayout = "ohwi" if node.op == "TRANSPOSE_CONV" else "hwoi"
    space = g.shape(ranked(g, kernel, 4))[1:3] if layout == "ohwi" else g.shape(ranked(g, kernel, 5))[:3]
    window, sizes = _window(node, space), entries(g, shape, len(space) + 2)[1:-1]
    y = convolve_transposed(
        g, x, kernel, _vector(g, bias), window=window, layout=CHANNELS_LAST, kernel_layout=layout, sizes=sizes
    )
    return clamped(g, node, y)


@tflite_op("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def pool(g: Builder, node: Node, x: Value) -> Value:
    window = _window(node, [node.attr("filter_height"), node.attr("filter_width")])
    if node.op == "MAX_POOL_2D":
        return clamped(g, node, pooling.max_pool(g, x, window=window, layout=CHANNELS_LAST))
    terms = g.op("Mul", x, x) if node.op == "L2_POOL_2D" else x
    mean = pooling.average_pool(g, terms, window=window, layout=CHANNELS_LAST, count_padding=False)
    return clamped(g, node, g.op("Sqrt", mean) if node.op == "L2_POOL_2D" else mean)


@tflite_op("FULLY_CONNECTED")
def fully_connected(g: Builder, node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    """The input is cut into rows of the kernel's width, whatever its own shape."""
    node.choice("weights_format", "DEFAULT")
    units, width = g.sizes(ranked(g, kernel, 2))
    if node.attr("keep_num_dims") and g.rank(x) != 2:
        g.declare(x, (*g.shape(x)[:-1], g.shape(kernel)[1]))
        rows = dense.flat_dense(g, reshape(g, x, [-1, width]), kernel, _vector(g, bias))
        return clamped(g, node, reshape(g, rows, [*g.sizes(x)[:-1], units]))
    return clamped(g, node, dense.flat_dense(g, reshape(g, x, [-1, width]), kernel, _vector(g, bias)))


@tflite_op("BATCH_MATMUL")
def batch_matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    if node.attr("output_dtypes")[0] == "int32" != g.dtype(a):
        raise RegraftError("the raw int32 sums of a quantised product are not supported")
    return dense.matmul(g, a, b, transpose_a=node.attr("adj_x"), transpose_b=node.attr("adj_y"))


@tflite_op("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize_image(g: Builder, node: Node, x: Value, size: Value) -> Value:
    method: resize.Method = "linear" if node.op == "RESIZE_BILINEAR" else "nearest"
    places = resize.coordinates_from(
        align_corners=node.attr("align_corners"), half_pixel=node.attr("half_pixel_centers")
    )
    y = resize.resize(g, x, resize.image_size(g, size), method=method, coordinates=places, layout=CHANNELS_LAST)
    return y if g.dtype(y) == g.dtype(x) else g.cast(g.op("Round", y) if g.dtype(x).kind in "iu" else y, g.dtype(x))


@tflite_op("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def between_depth_and_space(g: Builder, node: Node, x: Value) -> Value:
    move = blocks.depth_to_space if node.op == "DEPTH_TO_SPACE" else blocks.space_to_depth
    return move(g, x, block=node.attr("block_size"), layout=CHANNELS_LAST)


@tflite_op("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")
def between_batch_and_space(g: Builder, node: Node, x: Value, block: Value, amounts: Value) -> Value:
    move = blocks.batch_to_space if node.op == "BATCH_TO_SPACE_ND" else blocks.space_to_batch
    return move(g, x, amounts, block=integers(g, block, "the block"))
