"""Padding, and its gradient."""

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops import padding
from regraft.ops.segments import combine
from regraft.ops.shapes import move_axis
from regraft.ops.sizes import entries


def _is_symmetric(node: Node) -> bool:
    return bool(node.choice("mode", "REFLECT", "SYMMETRIC") == "SYMMETRIC")


@tensorflow_op("Pad", "PadV2")
def pad(g: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return padding.pad(g, x, paddings, value=value)


@tensorflow_op("MirrorPad")
def mirror_pad(g: Builder, node: Node, x: Value, paddings: Value) -> Value:
    return padding.pad(g, x, paddings, mode="symmetric" if _is_symmetric(node) else "reflect")


@tensorflow_op("MirrorPadGrad")
def mirror_pad_gradient(g: Builder, node: Node, dy: Value, paddings: Value) -> Value:
    symmetric, amounts = _is_symmetric(node), entries(g, paddings)
    for axis, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if pair != (0, 0):
            size = compute(g, lambda n, before, after: n - before - after, g.size(dy, axis), *pair)
            cells = padding.mirrored_cells(g, size, pair, symmetric=symmetric)
            dy = move_axis(g, combine(g, move_axis(g, dy, axis, 0), cells, size), 0, axis)
    return dy
