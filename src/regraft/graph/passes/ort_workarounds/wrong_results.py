"""Ops that ONNX Runtime runs, but to another number.

It sums, multiplies and raises integers by way of float64, which drops digits past 2^53 and saturates where the
frameworks wrap around. It takes the mean of nothing to be 0, and loses digits in a long float32 sum.
"""

import functools
import math

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, attributes_of, shape_of
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, larger, where
from regraft.graph.initialisers import tensor_of
from regraft.graph.known_values import repeats_sizes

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
    counting = (source := argument_of(x, "Cast")) is not None and source.dtype == ir.DataType.BOOL
    return not counting and not repeats_sizes(x) and (_reduced_axes(node) is not None or _has_dynamic_axes(node))


def _has_dynamic_axes(node: ir.Node) -> bool:
    """Whether it lists axes, but they or the rank are not known."""
    x, axes = (*node.inputs, None)[:2]
    return x is not None and axes is not None and (x.shape is None or axes.const_value is None)


def exact_total(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    if _has_dynamic_axes(node):
        return [_total_by_floats(g, node, Term(g, inputs[0]), inputs[1]).value]
    x, axes = inputs[0], _reduced_axes(node) or []
    for axis in axes:
        x = (_sum if node.op_type == "ReduceSum" else _product)(g, x, axis)
    return [x if node.attributes.get_int("keepdims", 1) else g.op("Squeeze", x, axes)]


def _total_by_floats(g: Builder, node: ir.Node, x: Term, axes: Value) -> Term:
    """A sum is taken in three groups of bits, each exact in float64. A product stops the run if it may be rounded."""

    def total(part: Term) -> Term:
        return part.cast(np.float64).op(node.op_type, axes, **attributes_of(node))

    if node.op_type == "ReduceProd":
        exact = abs(product := total(x)) < 2**53
        return Term(g, g.guard(product.value, exact.value, "the product passes 2^53")).cast(np.int64).like(x)
    whole, unit = x.cast(np.int64), 1 << 21
    rest = (whole - whole % unit) / unit
    low, middle, high = (
        total(bits).cast(np.int64) for bits in (whole % unit, rest % unit, (rest - rest % unit) / unit)
    )
    return ((high * unit + middle) * unit + low).like(x)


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


def exact_power(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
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
    if node.op_type != "ReduceMean" or (x := node.inputs[0]) is None or x.dtype in _INTEGERS:
        return False
    shape = shape_of(x) or ()
    return _has_dynamic_axes(node) or not all(shape[axis] for axis in _reduced_axes(node) or ())


def sum_over_count(g: Builder, node: ir.Node, x: Value, axes: Value) -> list[Value]:
    wide = np.float64 if g.dtype(x) == np.float64 else np.float32
    sums = Term(g, g.op("ReduceSum", g.cast(x, wide), axes, **attributes_of(node)))
    count = Term(g, g.op("Size", x)) / larger(sums.op("Size"), 1)
    return [(sums / count.like(sums)).cast(g.dtype(x)).value]


def is_long_total(node: ir.Node) -> bool:
    """Where the last axis stays, it adds in the same order as TensorFlow, and drifts to the same number.

    A dynamic size counts as long, but for those of an image, which TensorFlow sums with the last axis staying.
    """
    if node.op_type not in ("ReduceMean", "ReduceSum") or (x := node.inputs[0]) is None or x.dtype != ir.DataType.FLOAT:
        return False
    shape, axes = shape_of(x) or (), _reduced_axes(node) or ()
    dynamic = len(shape) < 4 and any(shape[axis] is None for axis in axes)
    return len(shape) - 1 in axes and (dynamic or math.prod(shape[axis] or 1 for axis in axes) > _LONG)


def total_in_float64(g: Builder, node: ir.Node, x: Value, axes: Value) -> list[Value]:
    return [g.cast(g.op(node.op_type, g.cast(x, np.float64), axes, **attributes_of(node)), np.float32)]


def is_integer_reciprocal(node: ir.Node) -> bool:
    """Its optimiser turns 1 / x * y into y / x, for integers too."""
    multiplied = node.op_type == "Div" and any(reader.op_type == "Mul" for reader in node.outputs[0].consumers())
    one = tensor_of(node.inputs[0]) if multiplied else None
    return one is not None and one.dtype.kind == "i" and one.size == 1 and one.numpy().item() == 1


def negated_twice(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    return [(-(-Term(g, inputs[0]) / inputs[1])).value]


_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def looks_neutral(node: ir.Node) -> bool:
    """Its optimiser drops x + 0 and x * 1, and looks at a float64 constant only after rounding it to float32."""
    if node.op_type not in _NEUTRAL or node.outputs[0].dtype != ir.DataType.DOUBLE:
        return False
    operands = node.inputs if node.op_type in ("Add", "Mul") else node.inputs[1:]
    return any(_rounds_to(x, _NEUTRAL[node.op_type]) for x in operands)


def _rounds_to(x: Value | None, neutral: int) -> bool:
    """Whether `x` is a stored number that is `neutral` only in float32."""
    if (tensor := tensor_of(x)) is None or tensor.size != 1:
        return False
    number = tensor.numpy().item()
    return bool(abs(number) < 2 and number != neutral and np.float32(number) == neutral)


def keep_constant(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    """It leaves Sum alone, and scaling by two is exact."""
    a, b = inputs if _rounds_to(inputs[1], _NEUTRAL[node.op_type]) else inputs[::-1]
    if node.op_type in ("Add", "Sub"):
        return [g.op("Sum", a, b if node.op_type == "Add" else g.op("Neg", b))]
    factor = g.constant(g.require(b, "the constant") * (0.5 if node.op_type == "Mul" else 2))
    return [g.op("Mul", g.op(node.op_type, a, factor), 2)]
