"""Follow an axis through the ops that only reorder axes, or add and drop axes of size 1."""

import onnx_ir as ir

from regraft.core.request import Shape
from regraft.graph.common import shape_of
from regraft.graph.initialisers import array_of
from regraft.graph.origins import RESHAPES, permutation

MOVES = (*RESHAPES, "Transpose")


def source_axes(node: ir.Node) -> list[int | None] | None:
    """For each axis of the node's result, the axis of its input that it was, or None for a new one.

    None for any other op, and for a Reshape that joins or splits axes.
    """
    x = node.inputs[0] if node.op_type in MOVES else None
    before, after = None if x is None else shape_of(x), shape_of(node.outputs[0])
    if before is None or after is None:
        return None
    if node.op_type == "Transpose":
        return list(permutation(node))
    listed = array_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if node.op_type == "Squeeze" and listed is not None:
        return [axis for axis in range(len(before)) if axis not in listed % len(before)]
    if node.op_type == "Unsqueeze" and listed is not None:
        old = iter(range(len(before)))
        return [None if axis in listed % len(after) else next(old) for axis in range(len(after))]
    return _matched(before, after)


def _matched(before: Shape, after: Shape) -> list[int | None] | None:
    """One dynamic size must be the same on both sides, since all the others are. Two need not be."""
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    if [before[axis] for axis in old] != [after[axis] for axis in new] or before.count(None) > 1:
        return None
    found = dict(zip(new, old, strict=True))
    if before[:1] == after[:1] == (1,):
        found[0] = 0
    return [found.get(axis) for axis in range(len(after))]
