"""What Keras's `padding` means for a convolution and for a pool."""

from collections.abc import Sequence

from regraft.core.window import Window
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops.layout import Layout
from regraft.ops.sizes import Size


def spatial_rank(layer: LayerCall) -> int:
    """The number in the class's name, as in `Conv2DTranspose`."""
    return int(next(filter(str.isdigit, layer.op)))


def convolution_window(layer: LayerCall) -> Window:
    rank = spatial_rank(layer)
    kernel, strides = layer.sizes("kernel_size", rank), layer.sizes("strides", rank, 1)
    padding = str(layer.choice("padding", "valid", "same", "causal", "full", "VALID", "SAME")).lower()
    return padded_window(layer, kernel, padding, strides, layer.sizes("dilation_rate", rank, 1))


def padded_window(
    layer: LayerCall, kernel: Sequence[int], padding: str, strides: Sequence[int] = (), dilations: Sequence[int] = ()
) -> Window:
    """Theano pads "same" by half a kernel, whatever the input's size, and an odd cell goes first."""
    plain = Window.of(kernel, strides=strides, dilations=dilations)
    if padding == "same" and not layer.version.on_theano:
        return Window.of(kernel, strides=strides, dilations=dilations, same="SAME_UPPER")
    reach = [span - 1 for span in plain.spans]
    before, after = {
        "valid": ((), ()),
        "same": ([span // 2 for span in plain.spans], [cells // 2 for cells in reach]),
        "causal": (reach, [0] * len(reach)),
        "full": (reach, reach),
    }[padding]
    return Window.of(kernel, strides=strides, dilations=dilations, before=before, after=after)


def transposed_sizes(
    g: Builder, x: Value, window: Window, layout: Layout, padding: str, output_padding: Sequence[int] | None
) -> list[Size]:
    """The spatial sizes of a transposed convolution's result: those of `x` times the strides, and a few cells more."""
    steps, is_valid = list(zip(window.spans, window.strides, strict=True)), padding.lower() == "valid"
    if output_padding is None:
        extras = [max(span - stride, 0) if is_valid else 0 for span, stride in steps]
    else:
        asked = zip(steps, output_padding, strict=True)
        extras = [(span if is_valid else span % 2) - stride + more for (span, stride), more in asked]
    axes = zip(layout.reorder(g.sizes(x))[2:], window.strides, extras, strict=True)
    return [compute(g, lambda size, stride, extra: size * stride + extra, *axis) for axis in axes]


def pooling_window(layer: LayerCall) -> Window:
    rank = spatial_rank(layer)
    kernel = layer.sizes("pool_size", rank)
    strides = layer.sizes("strides", rank) if layer.attr("strides", None) else kernel
    if str(layer.choice("padding", "valid", "same", "VALID", "SAME")).lower() == "valid":
        return Window.of(kernel, strides=strides)
    if not layer.version.on_theano:
        return Window.of(kernel, strides=strides, same="SAME_UPPER")
    after = [int(size > 2 and size % 2) for size in kernel]
    before = [size - 1 - cells for size, cells in zip(kernel, after, strict=True)]
    return Window.of(kernel, strides=strides, before=before, after=after)
