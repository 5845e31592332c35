"""How a weight was rearranged on its way from the source's file to the op that uses it.

A transposed or reshaped weight is one initialiser, whose origin lists those steps. Slices, flips and reordered gates
stay nodes, so that the source's tensor is still stored once and whole, and `weight_origin` follows them back.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.transforms import Flip, Reorder, Reshape, Slice, Transpose, Unary
from regraft.graph.common import Origin, Value, attributes_of, origin_of, shape_of, static_shape
from regraft.graph.initialisers import array_of
from regraft.graph.numpy_ops import evaluate

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def weight_origin(value: Value) -> Origin | None:
    """None unless `value` is a weight of the source, or only rearranges one."""
    steps: list[Unary] = []
    while (node := value.producer()) is not None:
        x = node.inputs[0] if node.inputs else None
        if x is None or (last := _steps(node, static_shape(x), value)) is None:
            return None
        value, steps = x, last + steps
    origin = origin_of(value)
    return None if origin.role == "constant" else origin.then(*steps)


def permutation(transpose: ir.Node) -> tuple[int, ...]:
    return tuple(transpose.attributes.get_ints("perm", range(len(shape_of(transpose.outputs[0]) or ()))[::-1]))


def _steps(node: ir.Node, before: tuple[int, ...] | None, result: Value) -> list[Unary] | None:
    if before is None or (after := static_shape(result)) is None:
        return None
    if node.op_type == "Transpose":
        return [Transpose(permutation(node))]
    if node.op_type in (*RESHAPES, "Identity"):
        return [] if before == after else [Reshape(after)]
    if (picked := _picked_indices(node, before, result.index() or 0)) is None:
        return None
    steps: list[Unary] = []
    for axis, indices in picked.items():
        if (more := _picking(indices.ravel(), axis % len(before), before[axis])) is None:
            return None
        steps += more
    return steps if len(before) == len(after) else [*steps, Reshape(after)]


def _picked_indices(node: ir.Node, shape: Sequence[int], output: int) -> dict[int, Array] | None:
    """What the node takes along each axis that it works on. They are found by giving it the indices themselves."""
    if node.op_type not in ("Gather", "Slice", "Split") or any(x and x.const_value is None for x in node.inputs[1:]):
        return None
    operands, attrs = [array_of(x) for x in node.inputs[1:]], attributes_of(node)
    calls = {attrs.pop("axis", 0): operands}
    if node.op_type == "Slice":
        starts, ends, axes, strides = (*operands, None, None)[:4]
        assert starts is not None
        calls = {
            int(axis): [None if x is None else x[[place]] for x in (starts, ends, None, strides)]
            for place, axis in enumerate(range(len(starts)) if axes is None else axes)
        }
    found = {axis: evaluate(node.op_type, [np.arange(shape[axis]), *call], attrs) for axis, call in calls.items()}
    return {axis: results[output] for axis, results in found.items() if results} if all(found.values()) else None


def _picking(indices: Array, axis: int, size: int) -> list[Unary] | None:
    """The steps that take these indices, if they are a run or a new order of all."""
    if not indices.size:
        return None
    part: list[Unary] = [] if len(indices) == size else [Slice(axis, int(indices.min()), int(indices.max()) + 1)]
    gaps = np.diff(indices)
    if (gaps == 1).all():
        return part
    if (gaps == -1).all():
        return [*part, Flip((axis,))]
    if not np.array_equal(np.sort(indices), np.arange(size)):
        return None
    block = math.gcd(size, *(np.flatnonzero(gaps != 1) + 1).tolist())
    return [Reorder(tuple((indices[::block] // block).tolist()), axis)]
