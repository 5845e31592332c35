"""Ops that ONNX Runtime runs, but to another number.

It sums, multiplies and raises integers by way of float64, which drops digits past 2^53 and saturates where the
frameworks wrap around. It takes the mean of nothing to be 0, and loses digits in a long float32 sum and in the tail of
a sigmoid.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, shape_of
from regraft.graph.control import loop
from regraft.graph.initialisers import tensor_of
from regraft.graph.terms import Term, where

_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_SHORT = 8  # a product of no more factors is written out
_LONG = 1 << 18  # a float32 sum of more terms may be off by 1e-5 of itself


def _reduced_axes(node: ir.Node) -> list[int] | None:
    """None unless they, and the rank, are known."""
    x, axes = (*node.inputs, None)[:2]
    if x is None or x.shape is None or axes is None or (tensor := tensor_of(axes)) is None:
        return None
    return [int(axis) % len(x.shape) for axis in tensor.numpy()] or None


def is_integer_total(node: ir.Node) -> bool:
    """A count of booleans is safe, and so is a product of a tensor's sizes."""
    if node.op_type not in ("ReduceProd", "ReduceSum") or (x := node.inputs[0]) is None or x.dtype not in _INTEGERS:
        return False
    maker = x.producer()
    source = maker.inputs[0] if maker is not None and maker.op_type == "Cast" else None
    counting = source is not None and source.dtype == ir.DataType.BOOL
    return not counting and not _holds_sizes(x) and _reduced_axes(node) is not None


def _holds_sizes(x: Value | None) -> bool:
    while x is not None and (maker := x.producer()) is not None and maker.op_type in ("Cast", "Gather", "Slice"):
        x = maker.inputs[0]
    return x is not None and (maker := x.producer()) is not None and maker.op_type == "Shape"


def exact_total(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    x, axes = inputs[0], _reduced_axes(node) or []
    for axis in axes:
        x = (_sum if node.op_type == "ReduceSum" else _product)(g, x, axis)
    return [x if node.attributes.get_int("keepdims", 1) else g.op("Squeeze", x, axes)]


def _sum(g: Builder, x: Value, axis: int) -> Value:
    return g.op("Gather", g.op("CumSum", _led_by(g, x, axis, 0), g.constant(axis)), [-1], axis=axis)


def _product(g: Builder, x: Value, axis: int) -> Value:
    count = g.size(x, axis)
    if isinstance(count, int) and 0 < count <= _SHORT:
        factors = (g.op("Gather", x, [index], axis=axis) for index in range(count))
        return functools.reduce(functools.partial(g.op, "Mul"), factors)

    def step(state: list[Value]) -> list[Value]:
        return [g.op("Add", state[0], 1), g.op("Mul", state[1], g.op("Gather", x, state[0], axis=axis))]

    start = [g.constant([0]), g.op("Gather", _led_by(g, x, axis, 1), [0], axis=axis)]
    return loop(g, start, lambda state: g.op("Less", state[0], count), step)[1]


def _led_by(g: Builder, x: Value, axis: int, value: int) -> Value:
    return g.op("Pad", x, [int(place == axis) for place in range(2 * g.rank(x))], value)


def is_integer_power(node: ir.Node) -> bool:
    return node.op_type == "Pow" and all(x is not None and x.dtype == ir.DataType.INT64 for x in node.inputs)


def exact_power(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    """By squaring. Negative powers are never large, and go through floats."""
    base, power = (Term(g, x) for x in inputs)

    def step(state: list[Value]) -> list[Value]:
        result, square, left = (Term(g, x) for x in state)
        return [where(left % 2 == 1, result * square, result).value, (square * square).value, (left // 2).value]

    def more(state: list[Value]) -> Value:
        return (Term(g, state[2]).op("ReduceMax", keepdims=0) > 0).value

    whole = loop(g, [(base * power * 0 + 1).value, *inputs], more, step)[0]
    return [where(power < 0, base.cast(np.float64).op("Pow", power).like(base), whole).value]


def may_be_empty_mean(node: ir.Node) -> bool:
    """A picture of open size is taken not to be empty, so that a global pool stays one op."""
    if node.op_type != "ReduceMean" or (x := node.inputs[0]) is None or x.dtype in _INTEGERS:
        return False
    shape = shape_of(x) or ()
    sizes = [shape[axis] for axis in _reduced_axes(node) or ()]
    return 0 in sizes or (None in sizes and len(shape) < 4)


def sum_over_count(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    x, axes = inputs
    wide = np.float64 if g.dtype(x) == np.float64 else np.float32
    count = g.op("ReduceProd", g.cast(g.op("Gather", g.op("Shape", x), axes), wide), keepdims=0)
    return [g.cast(g.op("Div", g.op("ReduceSum", g.cast(x, wide), axes, **attributes_of(node)), count), g.dtype(x))]


def is_long_total(node: ir.Node) -> bool:
    """Where the last axis stays, it adds in the same order as TensorFlow, and drifts to the same number."""
    if node.op_type not in ("ReduceMean", "ReduceSum") or (x := node.inputs[0]) is None or x.dtype != ir.DataType.FLOAT:
        return False
    shape, axes = shape_of(x) or (), _reduced_axes(node) or ()
    return len(shape) - 1 in axes and math.prod(shape[axis] or 1 for axis in axes) > _LONG


def total_in_float64(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    x, axes = inputs
    return [g.cast(g.op(node.op_type, g.cast(x, np.float64), axes, **attributes_of(node)), np.float32)]


def _is_read_by(node: ir.Node, op: str) -> bool:
    return any(reader.op_type == op for reader in node.outputs[0].consumers())


def is_sigmoid_under_log(node: ir.Node) -> bool:
    """Its sigmoid is right to 1e-7, but not to 1e-7 of itself, and is 0 from about -17."""
    return node.op_type == "Sigmoid" and _is_read_by(node, "Log")


def sigmoid_by_formula(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    return [((-Term(g, inputs[0])).op("Exp") + 1).op("Reciprocal").value]


def is_integer_reciprocal(node: ir.Node) -> bool:
    """Its optimiser turns 1 / x * y into y / x, for integers too."""
    one = tensor_of(node.inputs[0]) if node.op_type == "Div" and _is_read_by(node, "Mul") else None
    return one is not None and one.dtype.kind == "i" and one.size == 1 and one.numpy().item() == 1


def negated_twice(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    return [(-(-Term(g, inputs[0]) / inputs[1])).value]
