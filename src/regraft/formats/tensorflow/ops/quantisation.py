"""Quantised numbers, and float ops that imitate them. Each follows the kernel's order of float32 operations, since a
last digit decides which way a value is rounded.
"""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.levels import Range
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, round_away, smaller, where
from regraft.ops import quantisation
from regraft.ops.checks import require
from regraft.ops.operands import axis_of, integer, within
from regraft.ops.quantisation import as_constant, clamp
from regraft.ops.shapes import unsqueeze


def _bound(g: Builder, node: Node, x: Value, bound: Value) -> Term:
    """An end of the range, lined up with `x`."""
    bound = as_constant(g, bound)
    axis = node.attr("axis", -1)
    return Term(g, bound if axis == -1 else unsqueeze(g, bound, range(1, g.rank(x) - axis_of(g, x, axis))))


@tensorflow_op("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantise(g: Builder, node: Node, x: Value, *ends: Value) -> Value:
    given = ends or (node.attr("min", -6.0), node.attr("max", 6.0))
    bits, narrow = node.attr("num_bits", 8), node.attr("narrow_range", False)
    return quantisation.fake_quantise(g, x, *given, bits=bits, narrow=narrow)


@tensorflow_op("Dequantize")
def dequantise(g: Builder, node: Node, x: Value, *ends: Value) -> Value:
    low, high = (_bound(g, node, x, end) for end in ends)
    info, narrow = np.iinfo(g.dtype(x)), node.attr("narrow_range", False)
    mode = node.choice("mode", "MIN_COMBINED", "MIN_FIRST", "SCALED")
    if mode == "SCALED":
        scale = larger(low / (info.min + narrow), high / info.max) if info.min else high / info.max
        y = quantisation.dequantise(g, x, scale.value)
    elif mode == "MIN_FIRST":
        y = Range(low, high, g.dtype(x)).reals(x).value
    else:
        scale = (high - low) / (info.max - info.min)
        y = g.op("Add", quantisation.dequantise(g, x, scale.value, info.min), low.value)
    return g.cast(y, node.attr("dtype", np.float32))


def _symmetric(low: Term, high: Term, first: int, last: int) -> tuple[Term, Term]:
    """The largest scales at which each end of the range still fits."""
    never = float(np.finfo(np.float32).max)
    return where(low * first > 0, first / low, never), where(high * last > 0, last / high, never)


@tensorflow_op("QuantizeV2")
def quantise(g: Builder, node: Node, x: Value, *ends: Value) -> list[Value]:
    dtype, narrow = node.attr("T"), node.attr("narrow_range", False)
    info, mode = np.iinfo(dtype), node.choice("mode", "MIN_COMBINED", "MIN_FIRST", "SCALED")
    even = node.choice("round_mode", "HALF_AWAY_FROM_ZERO", *["HALF_TO_EVEN"] * (mode == "SCALED")) == "HALF_TO_EVEN"
    low, high = (_bound(g, node, x, end) for end in ends)
    real = Term(g, require(g, x, "the range's maximum is below its minimum", ~(high < low)))
    least = larger(larger(abs(low), abs(high)), 1) * node.attr("ensure_minimum_range", 0.01)
    low = smaller(low, 0)
    high = larger(larger(high, low + least), 0)
    scale = (info.max - info.min) / (high - low)
    if mode == "SCALED":
        scale = smaller(*_symmetric(low, high, info.min + narrow, info.max))
        low, high = (info.min + narrow) / scale, info.max / scale
        levels = clamp(real, low, high) * scale
        levels = levels.op("Round") if even else round_away(levels)
    elif mode == "MIN_FIRST":
        levels = Range(low, high, dtype).levels(real)
    else:
        levels = round_away((clamp(real, low, high) - low) * scale + info.min)
    shape = [] if node.attr("axis", -1) == -1 else [-1]
    return [levels.cast(dtype).value, low.op("Reshape", shape).value, high.op("Reshape", shape).value]


@tensorflow_op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantise_and_back(g: Builder, node: Node, x: Value, least: Value, most: Value, width: Value | None = None) -> Value:
    bits = within("num_bits", node.attr("num_bits", 8) if width is None else integer(g, width, "num_bits"), 1, 62)
    narrow, signed, real = node.attr("narrow_range", False), node.attr("signed_input", True), Term(g, x)
    first, last = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    given, axis = node.attr("range_given", width is not None), node.attr("axis", -1)
    if given:
        low, high = _bound(g, node, x, least), _bound(g, node, x, most)
    else:
        others = [other for other in range(g.rank(x)) if other != axis]
        low, high = (real.op(op, others) if others else real for op in ("ReduceMin", "ReduceMax"))
    by_low, by_high = _symmetric(low, high, first, last)
    scale, step = smaller(by_low, by_high), where(by_low < by_high, low / first, high / last)
    if given:
        real = clamp(real, where(by_low < by_high, low, first * step), where(by_low < by_high, last * step, high))
    even = node.choice("round_mode", "HALF_TO_EVEN", "HALF_UP") == "HALF_TO_EVEN"
    scaled: Term = real * scale
    return ((scaled.op("Round") if even else (scaled + 0.5).op("Floor")) * step).value
