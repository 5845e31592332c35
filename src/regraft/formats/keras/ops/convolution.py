"""Convolutions of one to three axes: plain, depthwise, separable and transposed."""

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.windows import convolution_window, transposed_sizes
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.convolution import KernelLayout, convolve, convolve_transposed, depthwise_kernel, reorder_kernel
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import ranked
from regraft.ops.sizes import Size
from regraft.ops.slicing import reverse


def channels_of(g: Builder, layer: LayerCall, x: Value, rank: int) -> int | None:
    return layer.layout.reorder(g.shape(ranked(g, x, rank + 2)))[1]


def stored_kernel(
    g: Builder, layer: LayerCall, role: str, size: tuple[int, ...], inputs: int | None, outputs: int | None
) -> Value:
    """A convolution's kernel as "oihw". Keras 1 stores it so where the channels come first, and one axis as two."""
    stored: KernelLayout = "hwoi" if "Transpose" in layer.op and not layer.version.old_weights else "hwio"
    if layer.version.old_weights and len(size) == 1:
        kernel = layer.weight(role)
        is_oihw = g.shape(kernel)[:2] != (size[0], 1) or g.shape(kernel)[3] != outputs  # until Keras 1.0.8
        kernel = layer.weight(role, (outputs, inputs, *size, 1) if is_oihw else (*size, 1, inputs, outputs))
        kernel, stored = g.op("Squeeze", kernel, [3 if is_oihw else 1]), "oihw" if is_oihw else "hwio"
    elif layer.version.old_weights and layer.layout is CHANNELS_FIRST:
        kernel, stored = layer.weight(role, (outputs, inputs, *size)), "oihw"
    else:
        kernel = layer.weight(role, (*size, outputs, inputs) if stored == "hwoi" else (*size, inputs, outputs))
    kernel = reorder_kernel(g, kernel, stored, "oihw")
    return reverse(g, kernel, range(2, 2 + len(size))) if layer.version.flips else kernel


@keras_layer("Conv1D", "Conv2D", "Conv3D")
def convolution(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("rank")
    window, filters, (groups,) = convolution_window(layer), layer.attr("filters"), layer.sizes("groups", 1, 1)
    channels = channels_of(g, layer, x, window.rank)
    kernel = stored_kernel(g, layer, "kernel", window.kernel, channels and channels // groups, filters)
    x, bias = layer.cast(x), layer.bias((filters,))
    y = convolve(g, x, kernel, bias, window=window, layout=layer.layout, kernel_layout="oihw", groups=groups)
    return layer.activate(y)


def _depthwise(g: Builder, layer: LayerCall, x: Value, window: Window, bias: Value | None) -> Value:
    layer.choice("groups", 1)
    shape = (*window.kernel, channels_of(g, layer, x, window.rank), layer.attr("depth_multiplier", 1))
    stored = layer.weight("depthwise_kernel", shape)
    groups, kernel = g.shape(stored)[-2] or 1, depthwise_kernel(g, stored)
    x = layer.cast(x)
    return convolve(g, x, kernel, bias, window=window, layout=layer.layout, kernel_layout="hwio", groups=groups)


@keras_layer("DepthwiseConv1D", "DepthwiseConv2D")
def depthwise(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("filters")
    return layer.activate(_depthwise(g, layer, x, convolution_window(layer), layer.bias((None,))))


@keras_layer("SeparableConv1D", "SeparableConv2D")
def separable(g: Builder, layer: LayerCall, x: Value) -> Value:
    if layer.version.old_weights and layer.layout is CHANNELS_FIRST:
        raise RegraftError("Keras 1 could not run this layer with its channels first")
    window, filters = convolution_window(layer), layer.attr("filters")
    y, point = _depthwise(g, layer, x, window, None), Window.of((1,) * window.rank)
    kernel = layer.weight("pointwise_kernel", (*point.kernel, channels_of(g, layer, y, window.rank), filters))
    y = convolve(g, y, kernel, layer.bias((filters,)), window=point, layout=layer.layout, kernel_layout="hwio")
    return layer.activate(y)


@keras_layer("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose")
def transposed(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.choice("groups", 1)
    window, filters = convolution_window(layer), layer.attr("filters")
    kernel = stored_kernel(g, layer, "kernel", window.kernel, channels_of(g, layer, x, window.rank), filters)
    sizes, bias = _transposed_sizes(g, layer, x, window), layer.bias((filters,))
    y = convolve_transposed(
        g, layer.cast(x), kernel, bias, window=window, layout=layer.layout, kernel_layout="oihw", sizes=sizes
    )
    return layer.activate(y)


def _transposed_sizes(g: Builder, layer: LayerCall, x: Value, window: Window) -> list[Size]:
    """Keras 1 has them in its config."""
    if told := layer.attr("output_shape", None):
        return layer.layout.reorder(told)[2:]
    padding = layer.choice("padding", "valid", "same", "VALID", "SAME")
    extra = None if layer.attr("output_padding", None) is None else layer.sizes("output_padding", window.rank, lowest=0)
    return transposed_sizes(g, x, window, layer.layout, padding, extra)
