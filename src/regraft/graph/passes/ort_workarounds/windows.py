"""Sliding windows that ONNX Runtime refuses, or gets wrong."""

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.window import Window, same_pads
from regraft.graph.builder import Builder
from regraft.graph.common import Attributes, Value, attributes_of, shape_of
from regraft.graph.formulas import Term, larger

MOST_CELLS = 4096  # of a window that is written out cell by cell


def is_awkward_same(node: ir.Node) -> bool:
    """It refuses SAME with dilation. If the stride is longer than the kernel, it pads by less than nothing."""
    if node.op_type not in ("AveragePool", "Conv", "MaxPool"):
        return False
    attrs = attributes_of(node)
    if attrs.get("auto_pad") != "SAME_UPPER" or "kernel_shape" not in attrs:
        return False
    skipping = any(step > size for step, size in zip(attrs.get("strides", ()), attrs["kernel_shape"], strict=False))
    return skipping or max(attrs.get("dilations", [1])) > 1


def window_of(node: ir.Node) -> Window:
    """The size of its kernel must be known."""
    attrs = attributes_of(node)
    kernel = attrs.get("kernel_shape") or (shape_of(node.inputs[1] or node.outputs[0]) or ())[2:]
    return Window.from_onnx(attrs, [size or 0 for size in kernel])


def pad_first(g: Builder, node: ir.Node, x: Value, *weights: Value) -> list[Value]:
    attrs, window = attributes_of(node) | {"auto_pad": None}, window_of(node)
    space = Term(g, g.op("Shape", x, start=2))
    before, after = same_pads(space, np.array(window.spans), np.array(window.strides), larger)
    pads = g.ints([0, 0, before.value, 0, 0, after.value])

    def pooled(x: Value, value: float | None = None) -> list[Value]:
        return g.ops(node.op_type, len(node.outputs), g.op("Pad", x, pads, value), *weights, **attrs)

    if node.op_type == "MaxPool":
        dtype = g.dtype(x)
        y, *found = pooled(x, np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf)
        cells = g.op("Reshape", g.op("Range", g.constant(0), g.op("Size", x), 1), g.op("Shape", x), allowzero=1)
        return [y, *(g.op("Gather", g.op("Reshape", g.op("Pad", cells, pads), [-1]), index) for index in found)]
    if node.op_type == "Conv" or attrs.get("count_include_pad"):
        return pooled(x)
    return [g.op("Div", pooled(x)[0], pooled(ones_like_plane(g, x))[0])]


def ones_like_plane(g: Builder, x: Value) -> Value:
    return g.op("ConstantOfShape", g.ints([1, 1, g.op("Shape", x, start=2)]), value=np.ones(1, g.dtype(x)))


def _lrn(node: ir.Node) -> Attributes:
    return {"alpha": 1e-4, "beta": 0.75, "bias": 1.0} | attributes_of(node)


def is_awkward_lrn(node: ir.Node) -> bool:
    if node.op_type != "LRN":
        return False
    attrs, y = _lrn(node), node.outputs[0]
    unusual = y.dtype == ir.DataType.DOUBLE or (y.shape is not None and len(y.shape) != 4)
    return unusual or attrs["size"] % 2 == 0 or min(attrs["alpha"], attrs["beta"]) <= 0


def spell_out_lrn(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    x, attrs = Term(g, inputs[0]), _lrn(node)
    size, end = attrs["size"], np.iinfo(np.int64).max
    if size > MOST_CELLS:
        raise RegraftError(f"a window of {size:,} channels is not supported with these settings")
    squares = (x * x).op("Pad", [(size - 1) // 2, size // 2], None, [1])
    sums = g.op("Sum", *(squares.op("Slice", [i], [i + 1 - size or end], [1]).value for i in range(size)))
    norm = Term(g, sums) * (attrs["alpha"] / size) + attrs["bias"]
    return [(x / norm.op("Pow", np.array(attrs["beta"], g.dtype(sums)))).value]


def pads_some_axes(node: ir.Node) -> bool:
    """Its optimiser moves Transposes past a Pad as if every axis were listed."""
    return node.op_type == "Pad" and len(node.inputs) == 4 and node.outputs[0].shape is not None


def pad_every_axis(g: Builder, node: ir.Node, x: Value, pads: Value, value: Value | None, axes: Value) -> list[Value]:
    places = g.op("Expand", g.cast(axes, np.int64), [2, 1])
    every = g.op("ScatterElements", np.zeros((2, g.rank(x)), np.int64), places, g.op("Reshape", pads, [2, -1]), axis=1)
    return [g.op("Pad", x, g.op("Reshape", every, [-1]), value, **attributes_of(node))]
