"""Pooling. What ND4J's pads cannot say, such as rounding up, is put into the input first."""

from dataclasses import replace

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.samediff.writing.ops import window as windows
from regraft.formats.samediff.writing.ops.window import as_plane, as_result
from regraft.formats.samediff.writing.program import FLOAT64, Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes


@writes("MaxPool")
def max_pool(sd: Program, node: OnnxNode, x: Var) -> Var:
    if x.dtype.kind != "f":
        return sd.cast(max_pool(sd, node, sd.cast(x, FLOAT64)), x.dtype)
    x = as_plane(sd, x)
    window = _rounded(node, x, windows.fitted(windows.window_of(node, node.attr("kernel_shape")), x))
    if not windows.is_native(window):
        x, window = windows.padded(sd, window, x, -np.inf)
    return as_result(sd, node, _pool(sd, "maxpool", x, window))


@writes("AveragePool")
def average_pool(sd: Program, node: OnnxNode, x: Var) -> Var:
    x, counts_pads = as_plane(sd, x), node.attr("count_include_pad", 0)
    declared = windows.fitted(windows.window_of(node, node.attr("kernel_shape")), x)
    window = _rounded(node, x, declared)
    if window == declared and windows.is_native(window):
        return as_result(sd, node, _pool(sd, "avgpool", x, window, counts_pads))
    padded, plain = windows.padded(sd, window, x)
    y = _pool(sd, "avgpool", padded, plain)
    if counts_pads and window == declared:
        return as_result(sd, node, y)
    share = np.ones(())
    for axis, (front, back) in enumerate(declared.pads):
        counted = np.pad(np.ones(x.size(2 + axis)), (front, back), constant_values=counts_pads)
        counted = np.pad(counted, (0, window.pads[axis][1] - back))
        taps = np.lib.stride_tricks.sliding_window_view(counted, window.spans[axis])
        share = np.multiply.outer(share, taps[:: window.strides[axis], :: window.dilations[axis]].mean(axis=1))
    y.shape = (*x.sizes[:2], *share.shape)
    return as_result(sd, node, sd.binary("divide", y, sd.like(y, share)))


def _rounded(node: OnnxNode, x: Var, window: Window) -> Window:
    """With the further padding at the ends that rounding up needs. A window that would start in it is left out."""
    if not node.attr("ceil_mode") or node.attr("auto_pad", "NOTSET").startswith("SAME") or max(window.strides) == 1:
        return window
    pads = []
    for axis, ((front, back), span, stride) in enumerate(zip(window.pads, window.spans, window.strides, strict=True)):
        size = x.size(2 + axis)
        last = -(-(size + front + back - span) // stride) * stride
        pads.append((front, back if last >= size + front else max(back, last + span - size - front)))
    if tuple(pads) == window.pads:
        return window
    return replace(window, pads=tuple(pads), same=None)


def _pool(sd: Program, kind: str, x: Var, window: Window, counts_pads: int = 0) -> Var:
    if kind == "avgpool" and max(window.dilations) > 1:
        raise RegraftError("ND4J miscounts the cells of a dilated window")
    return sd.op(kind + ("2d" if x.rank == 4 else "3dnew"), x, ints=[*windows.arguments(window), counts_pads, 0])
