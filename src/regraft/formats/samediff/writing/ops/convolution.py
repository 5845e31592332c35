"""Convolutions, channels first. Kernels are stored in ND4J's default layout, which is TensorFlow's."""

from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.core.window import Pads, Window
from regraft.formats.samediff.writing.ops import window as windows
from regraft.formats.samediff.writing.ops.window import as_plane, as_result
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes

_CHANNELS_FIRST = 0


@writes("Conv")
def convolution(sd: Program, node: OnnxNode, x: Var, w: Var, bias: Var | None = None) -> Var:
    window, groups = windows.window_of(node, [w.size(axis) for axis in range(2, w.rank)]), node.attr("group", 1)
    x, w = as_plane(sd, x), as_plane(sd, w)
    window = windows.fitted(window, x)
    if not windows.is_native(window):
        x, window = windows.padded(sd, window, x)
    ints, kernel = [*windows.arguments(window), _CHANNELS_FIRST], sd.permute(w, [*range(2, w.rank), 1, 0])
    if groups > 1 and w.size(1) == 1 and w.rank == 4:
        kernel = sd.reshape(kernel, [*window.kernel, groups, w.size(0) // groups])
        return as_result(sd, node, sd.op("depthwise_conv2d", x, kernel, *filter(None, [bias]), ints=ints))
    return as_result(sd, node, _grouped(sd, "conv2d" if w.rank == 4 else "conv3dnew", groups, x, kernel, bias, ints))


@writes("ConvTranspose")
def transposed_convolution(sd: Program, node: OnnxNode, x: Var, w: Var, bias: Var | None = None) -> Var:
    """The whole result is computed and then cut, since ND4J has neither uneven pads nor extra ones at the end."""
    window, groups = windows.window_of(node, [w.size(axis) for axis in range(2, w.rank)]), node.attr("group", 1)
    x, w = as_plane(sd, x), as_plane(sd, w)
    cuts = _cuts(node, window, x)
    inner = window.before == window.after and cuts == window.pads
    window = replace(window, same=None) if inner else windows.unpadded(window)
    op, kernel = "deconv2d" if w.rank == 4 else "deconv3d", sd.permute(w, [*range(2, w.rank), 1, 0])
    y = _grouped(sd, op, groups, x, kernel, None, [*windows.arguments(window), _CHANNELS_FIRST])
    y.shape = (x.sizes[0], w.size(1) * groups, *[None] * len(cuts))
    if not inner:
        y = sd.pad(y, [(0, 0), (0, 0), *((max(-front, 0), max(-back, 0)) for front, back in cuts)])
        starts, ends = ([0, 0, *(sign * max(cut[side], 0) for cut in cuts)] for side, sign in ((0, 1), (1, -1)))
        lengths = sd.binary(
            "add", sd.shape_of(y), sd.constant([end - at for at, end in zip(starts, ends, strict=True)])
        )
        y = sd.op("slice", y, sd.constant(starts), lengths, shape=y.shape)
    return as_result(sd, node, y if bias is None else sd.op("biasadd", y, bias, bools=[True]))


def _cuts(node: OnnxNode, window: Window, x: Var) -> Pads:
    """The leading 0 and 1 serve an axis that `as_plane` has added."""
    extra = (0, *node.attr("output_padding", (0,) * window.rank))[-window.rank :]
    if wanted := node.attr("output_shape"):
        return window.crops([x.size(axis) for axis in range(2, x.rank)], extra, (1, *wanted))
    if window.same and any(
        span + more < stride for span, more, stride in zip(window.spans, extra, window.strides, strict=True)
    ):
        raise RegraftError("its stride is larger than its kernel, which runtimes pad in different ways")
    return window.crops(x.sizes[2:], extra, ())


def _grouped(sd: Program, op: str, groups: int, x: Var, kernel: Var, bias: Var | None, ints: list[int]) -> Var:
    """ND4J has no groups. The weights are split as it runs, so that they stay the source's tensors."""
    if groups == 1:
        return sd.op(op, x, kernel, *filter(None, [bias]), ints=ints)
    xs, kernels = (sd.split(v, axis, [v.size(axis) // groups] * groups) for v, axis in ((x, 1), (kernel, -1)))
    y = sd.op("concat", *(sd.op(op, *pair, ints=ints) for pair in zip(xs, kernels, strict=True)), ints=[1])
    return y if bias is None else sd.op("biasadd", y, bias, bools=[True])
