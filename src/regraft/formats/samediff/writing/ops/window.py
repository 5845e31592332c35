"""The geometry of convolution and pooling, in ND4J's terms: even padding or TensorFlow's SAME, and no ceiling mode."""

from collections.abc import Sequence
from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode


def window_of(node: OnnxNode, kernel: Sequence[int]) -> Window:
    """Always of 2 or 3 axes: ND4J has no pooling in one."""
    w = Window.from_onnx(node.attrs, kernel)
    if w.rank > 3:
        raise RegraftError(f"ND4J has no windows of {w.rank} axes")
    return w if w.rank > 1 else Window((1, *w.kernel), (1, *w.strides), (1, *w.dilations), ((0, 0), *w.pads), w.same)


def fitted(window: Window, x: Var) -> Window:
    """With its pads worked out where the sizes allow. It is `same` if ND4J can pad, and so spare an op."""
    # ND4J's SAME goes wrong where the padding that it works out is less than -1.
    safe = all(span >= stride - 1 for span, stride in zip(window.spans, window.strides, strict=True))
    upper, dynamic = replace(window, same="SAME_UPPER"), None in x.sizes[2:]
    if not window.same:
        uneven = not dynamic and window.before != window.after
        return upper if uneven and safe and window.pads == upper.pads_for(x.sizes[2:]) else window
    if max(window.spans) == 1:
        return replace(window, same=None)
    if dynamic and safe and window == upper:
        return window
    pads = window.pads_for([x.size(axis) for axis in range(2, x.rank)])
    return replace(window, pads=pads, same=window.same if safe and window == upper else None)


def is_native(window: Window) -> bool:
    return bool(window.same) or window.before == window.after


def arguments(window: Window) -> list[int]:
    pads = (0,) * window.rank if window.same else window.before
    return [*window.kernel, *window.strides, *pads, *window.dilations, bool(window.same)]


def unpadded(window: Window) -> Window:
    return Window.of(window.kernel, strides=window.strides, dilations=window.dilations)


def padded(sd: Program, window: Window, x: Var, value: float = 0) -> tuple[Var, Window]:
    """The input with the pads in it, and the window that is then left."""
    return sd.pad(x, [(0, 0), (0, 0), *window.pads], value), unpadded(window)


def as_plane(sd: Program, x: Var) -> Var:
    return sd.unsqueeze(x, [2]) if x.rank == 3 else x


def as_result(sd: Program, node: OnnxNode, y: Var) -> Var:
    if len(node.shape) != 3:
        return y
    y.shape = (*node.shape[:2], 1, node.shape[2])
    return sd.squeeze(y, [2])
