"""Convolution and pooling. Their integers are the kernel, strides, pads and dilations, then the padding mode."""

from collections.abc import Sequence
from dataclasses import replace

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import larger, plain, term
from regraft.ops import blocks, resize
from regraft.ops.convolution import KernelLayout, convolve, convolve_transposed, depthwise_kernel, reorder_kernel
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout
from regraft.ops.operands import ranked
from regraft.ops.pooling import average_pool, max_pool
from regraft.ops.sizes import entries, known_size
from regraft.ops.slicing import END, part

_VALID, _SAME, _CAUSAL = range(3)
_KERNEL_LAYOUTS: tuple[KernelLayout, ...] = ("hwio", "oihw", "ohwi")


def _space(node: Node) -> int:
    return next(count for count in (1, 2, 3) if f"{count}d" in node.op)


def _option(node: Node, position: int) -> int:
    """One of the integers that follow the padding mode."""
    return int(argument(node, "ints", 4 * _space(node) + 1 + position, 0))


def _layout(node: Node, position: int = 0) -> Layout:
    return CHANNELS_LAST if _option(node, position) else CHANNELS_FIRST


def _per_axis(node: Node, space: int, count: int) -> list[list[int]]:
    """The first `count` lists among the integers, each of which has a number for each spatial axis."""
    return [[argument(node, "ints", i * space + j) for j in range(space)] for i in range(count)]


def _checked(kernel: Sequence[int | None], strides: list[int], pads: list[int], dilations: list[int]) -> Window:
    extent = [size or 0 for size in kernel]
    if min(extent + strides + dilations) < 1 or min(pads) < 0:
        raise RegraftError(f"a window of {list(kernel)}, with strides {strides} and pads {pads}, is not valid")
    return Window.of(extent, strides=strides, dilations=dilations, before=pads)


def _window(node: Node, kernel: Sequence[int | None] = ()) -> Window:
    """The weights' own size counts, since an importer that does not know it writes -1."""
    space = _space(node)
    size, *others = _per_axis(node, space, 4)
    window, mode = _checked(kernel or size, *others), argument(node, "ints", 4 * space)
    if mode == _SAME:
        return replace(window, pads=((0, 0),) * space, same="SAME_UPPER")
    if mode == _CAUSAL and space == 1:
        return replace(window, pads=((window.spans[0] - 1, 0),))
    if mode != _VALID:
        raise RegraftError(f"the padding mode {mode} is not supported")
    return window


def _trimmed(g: Builder, x: Value, window: Window, layout: Layout) -> Value:
    """Where SAME needs less than no padding, TensorFlow adds none, but ND4J takes cells off the front."""
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True), 2):
        if window.same and stride > span + 1:
            x = layout.enter(g, x, window.rank + 2)
            spare = (term(g, g.size(x, axis)) - 1) % stride + 1 - span
            x = layout.leave(g, part(g, x, axis, plain(larger(spare, 0) // 2), END))
    return x


def _weights(g: Builder, node: Node, w: Value, wanted: KernelLayout = "oihw") -> Value:
    """A transposed convolution has the weights of the one that it transposes, so there "oihw" means "iohw"."""
    return reorder_kernel(g, ranked(g, w, _space(node) + 2), _KERNEL_LAYOUTS[_option(node, 1)], wanted)


def _flat(g: Builder, bias: Value | None) -> Value | None:
    return None if bias is None else g.op("Reshape", bias, [-1])


def _convolve(g: Builder, node: Node, x: Value, w: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    layout = _layout(node)
    x = _trimmed(g, x, window, layout)
    return convolve(g, x, w, _flat(g, bias), window=window, layout=layout, kernel_layout="oihw", groups=groups)


@samediff_op("conv1d", "conv2d", "conv3dnew")
def convolution(g: Builder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    w = _weights(g, node, w)
    return _convolve(g, node, x, w, bias, _window(node, g.shape(w)[2:]))


@samediff_op("depthwise_conv2d")
def depthwise(g: Builder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    w = _weights(g, node, w, "hwio")
    *kernel, channels, _ = g.shape(w)
    w = reorder_kernel(g, depthwise_kernel(g, w), "hwio", "oihw")
    return _convolve(g, node, x, w, bias, _window(node, kernel), known_size(channels, "the number of channels"))


@samediff_op("sconv2d")
def separable(g: Builder, node: Node, x: Value, w: Value, *rest: Value) -> Value:
    """The pointwise weights and the bias are both optional, and told apart by their rank."""
    if not rest or g.rank(rest[0]) != 4:
        return depthwise(g, node, x, w, *rest)
    pointwise, bias = _weights(g, node, rest[0]), rest[1] if len(rest) > 1 else None
    return _convolve(g, node, depthwise(g, node, x, w), pointwise, bias, Window.of([1, 1]))


@samediff_op("deconv2d", "deconv3d")
def transposed(g: Builder, node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    w = _weights(g, node, w)
    window = _window(node, g.shape(w)[2:])
    if window.same and any(stride > span + 1 for stride, span in zip(window.strides, window.spans, strict=True)):
        raise RegraftError("SAME with a stride larger than the kernel is not supported")
    return convolve_transposed(g, x, w, _flat(g, bias), window=window, layout=_layout(node), kernel_layout="iohw")


@samediff_op("deconv2d_tf", "deconv3d_tf")
def transposed_to_shape(g: Builder, node: Node, shape: Value, w: Value, x: Value) -> Value:
    w = _weights(g, node, w)
    window, layout = _window(node, g.shape(w)[2:]), _layout(node)
    sizes = layout.reorder(entries(g, shape, g.rank(w)))[2:]
    return convolve_transposed(g, x, w, window=window, layout=layout, kernel_layout="iohw", sizes=sizes)


@samediff_op("maxpool2d", "avgpool2d", "maxpool3dnew", "avgpool3dnew")
def pool(g: Builder, node: Node, x: Value, *ignored: Value) -> Value:
    if ignored:
        raise RegraftError("its window is given as inputs, which ND4J would ignore")
    window, layout = _window(node), _layout(node, 1)
    x = _trimmed(g, x, window, layout)
    if node.op.startswith("max"):
        return max_pool(g, x, window=window, layout=layout)
    return average_pool(g, x, window=window, layout=layout, count_padding=argument(node, "ints", 4 * window.rank + 1))


@samediff_op("upsampling2d", "upsampling3d")
def upsample(g: Builder, node: Node, x: Value) -> Value:
    space = _space(node)
    layout = CHANNELS_FIRST if argument(node, "ints", space, 0) else CHANNELS_LAST
    return resize.upsample(g, x, factors=_per_axis(node, space, 1)[0], layout=layout)


@samediff_op("extract_image_patches")
def extract_patches(g: Builder, node: Node, x: Value) -> Value:
    """Its integers have no pads. SAME adds one cell in front, whatever the sizes, or none if the window is short."""
    kernel, strides, dilations = _per_axis(node, 2, 3)
    window = _checked(kernel, strides, [0, 0], dilations)
    if argument(node, "ints", 6):
        fronts = [int(size * dilation >= 3) for size, dilation in zip(kernel, dilations, strict=True)]
        pads = ((front, span - 1 - front) for front, span in zip(fronts, window.spans, strict=True))
        window = replace(window, pads=tuple(pads))
    return blocks.extract_patches(g, x, window=window)
