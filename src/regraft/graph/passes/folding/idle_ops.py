"""Ops that hand on their input at inference."""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import GUARD, Value, attributes_of, is_read, made_by, shape_of, static_shape
from regraft.graph.initialisers import array_of, tensor_of
from regraft.graph.passes.rewriting import Results, rule

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_MOST_READ = 1 << 16  # no larger operand is read to see whether it is neutral


@rule(GUARD, "Identity")
def copy(g: Builder, node: ir.Node, x: Value, *others: Value) -> Results:
    return [x]


@rule("Dropout")
def dropout(g: Builder, node: ir.Node, x: Value, ratio: Value | None = None, training: Value | None = None) -> Results:
    is_off = training is None or ((mode := array_of(training)) is not None and not mode.any())
    return [x] if is_off and not any(map(is_read, node.outputs[1:])) else None


@rule(*_NEUTRAL)
def neutral_operand(g: Builder, node: ir.Node, a: Value, b: Value) -> Results:
    for x, operand in ((a, b), (b, a)) if node.op_type in ("Add", "Mul") else ((a, b),):
        tensor = tensor_of(operand)
        readable = tensor is not None and tensor.size <= _MOST_READ and keeps_shape(x, tensor.shape)
        if tensor is not None and readable and (tensor.numpy() == _NEUTRAL[node.op_type]).all():
            return [x]
    return None


def keeps_shape(x: Value, operand: tuple[int, ...]) -> bool:
    """Whether `x` keeps its shape when an operand of that shape is broadcast against it."""
    shape = shape_of(x) or ()
    pairs = zip(reversed(operand), reversed(shape), strict=False)
    return len(operand) <= len(shape) and all(size in (1, own) for size, own in pairs)


@rule("Pad", "Tile")
def adds_nothing(g: Builder, node: ir.Node, x: Value, amounts: Value, *others: Value | None) -> Results:
    listed = array_of(amounts)
    return [x] if listed is not None and (listed == (node.op_type == "Tile")).all() else None


@rule("Expand", "Flatten", "Reshape", "Split")
def same_shape(g: Builder, node: ir.Node, x: Value, *others: Value | None) -> Results:
    """A Flatten or a Reshape cannot change one dynamic size alone, but an Expand or a Split can."""
    before, after = shape_of(x), shape_of(node.outputs[0])
    most_dynamic = 1 if node.op_type in ("Flatten", "Reshape") else 0
    return [x] if before is not None and before == after and before.count(None) <= most_dynamic else None


@rule("Slice")
def whole_slice(g: Builder, node: ir.Node, x: Value, *bounds: Value | None) -> Results:
    shape, (starts, ends, axes, steps) = shape_of(x), [*map(array_of, bounds), None, None][:4]
    if shape is None or starts is None or ends is None or any(y and y.const_value is None for y in bounds):
        return None
    sizes = [shape[axis] for axis in (range(starts.size) if axes is None else axes)]
    to_end = all(
        end >= (np.iinfo(np.int32).max if size is None else size) for end, size in zip(ends, sizes, strict=True)
    )
    return [x] if to_end and not starts.any() and (steps is None or (steps == 1).all()) else None


@rule("AveragePool", "MaxPool")
def single_cell(g: Builder, node: ir.Node, x: Value) -> Results:
    attrs = attributes_of(node)
    is_idle = {*attrs["kernel_shape"], *attrs.get("strides", ())} == {1} and not any(attrs.get("pads", ()))
    return [x] if is_idle and len(node.outputs) == 1 else None


@rule("Shape")
def known_shape(g: Builder, node: ir.Node, x: Value) -> Results:
    attrs, shape = attributes_of(node), static_shape(x)
    return None if shape is None else [g.ints(shape[attrs.get("start") : attrs.get("end")])]


@rule("Cast")
def exact_cast(g: Builder, node: ir.Node, x: Value) -> Results:
    """A cast to the same type, or one that undoes a cast to a wider type of the same kind."""
    result, inner = node.outputs[0], made_by(x, "Cast")
    if x.dtype == result.dtype:
        return [x]
    if inner is None or (source := inner.inputs[0]) is None or source.dtype != result.dtype:
        return None
    narrow, wide = g.dtype(source), g.dtype(x)
    return [source] if narrow.kind == wide.kind != "V" and narrow.itemsize < wide.itemsize else None


RULES = (copy, dropout, neutral_operand, adds_nothing, same_shape, whole_slice, single_cell, known_shape, exact_cast)
