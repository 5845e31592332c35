"""Element-wise arithmetic, comparisons, logic and casts."""

import functools
from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import STRING, is_float
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow.ops.registration import ignore, register_formulas, register_renamed
from regraft.formats.tensorflow.ops.spectra import complex_of, parts_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import require, same_shape
from regraft.ops.shapes import unsqueeze

_SAME_NAME = "Abs Add BitwiseAnd BitwiseOr BitwiseXor Ceil Div Floor Greater Less Mul Neg Sign Sqrt Sub"

register_renamed(
    {name: name for name in _SAME_NAME.split()}
    | {
        "AddV2": "Add",
        "GreaterEqual": "GreaterOrEqual",
        "Invert": "BitwiseNot",
        "LessEqual": "LessOrEqual",
        "LogicalAnd": "And",
        "LogicalNot": "Not",
        "LogicalOr": "Or",
        "Maximum": "Max",
        "Minimum": "Min",
        "RealDiv": "Div",
        "SelectV2": "Where",
    }
)


def _is_real(x: Term) -> bool:
    return is_float(x.g.dtype(x.value))


def _square(x: Term) -> Term:
    return x * x


def _reciprocal(x: Term) -> Term:
    return x.op("Reciprocal") if _is_real(x) else 1 / x


def _round(x: Term) -> Term:
    return x.op("Round") if _is_real(x) else x


def _floor_divide(a: Term, b: Term) -> Term:
    quotient = a / b
    if _is_real(a):
        return quotient.op("Floor")
    return quotient - (a % b != a - quotient * b).like(a)  # (a - a % b) / b would overflow near the lowest integer


def _floor_mod(a: Term, b: Term) -> Any:
    if not _is_real(a):
        return a % b
    rest = a.op("Mod", b, fmod=1)
    return where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _truncate_divide(a: Term, b: Term) -> Any:
    quotient = a / b
    return where(quotient < 0, quotient.op("Ceil"), quotient.op("Floor")) if _is_real(a) else quotient


def _truncate_mod(a: Term, b: Term) -> Term:
    return a.op("Mod", b, fmod=1) if _is_real(a) else a - a / b * b


register_formulas(
    {
        "DivNoNan": lambda a, b: where(b == 0, 0, a / b),
        "FloorDiv": _floor_divide,
        "FloorMod": _floor_mod,
        "Inv": _reciprocal,
        "IsFinite": lambda x: abs(x) < np.inf,
        "IsInf": lambda x: abs(x) == np.inf,
        "IsNan": lambda x: x.op("IsNaN"),
        "Mod": _truncate_mod,
        "MulNoNan": lambda a, b: where(b == 0, 0, a * b),
        "Reciprocal": _reciprocal,
        "Rint": _round,
        "Round": _round,
        "Rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
        "Square": _square,
        "SquaredDifference": lambda a, b: _square(a - b),
        "TruncateDiv": _truncate_divide,
        "TruncateMod": _truncate_mod,
        "Xdivy": lambda a, b: where(a == 0, 0, a / b),
    }
)


@tensorflow_op("AddN", "AccumulateNV2")
def add_all(g: Builder, node: Node, *xs: Value) -> Value:
    ignore(node, "shape")
    same_shape(g, *xs)
    return functools.reduce(functools.partial(g.op, "Add"), xs)


@tensorflow_op("Pow")
def power(g: Builder, node: Node, base: Value, exponent: Value) -> Value:
    if g.dtype(exponent).kind == "i":
        base = require(g, base, "an integer is raised to a negative power", Term(g, exponent) >= 0)
    return g.op("Pow", base, exponent)


@tensorflow_op("Equal", "NotEqual")
def equal(g: Builder, node: Node, a: Value, b: Value) -> Value:
    if not node.attr("incompatible_shape_error", True) and a.shape is not None and b.shape is not None:
        pairs = zip(g.shape(a)[::-1], g.shape(b)[::-1], strict=False)
        if any(len({m, n} - {None, 1}) == 2 for m, n in pairs):
            return g.constant(node.op == "NotEqual")
    same = g.op("Equal", a, b)
    return same if node.op == "Equal" else g.op("Not", same)


@tensorflow_op("ApproximateEqual")
def approximately_equal(g: Builder, node: Node, a: Value, b: Value) -> Any:
    return compute(g, lambda a, b: abs(a - b) < node.attr("tolerance", 1e-5), a, b)


@tensorflow_op("Select")
def select(g: Builder, node: Node, condition: Value, yes: Value, no: Value) -> Value:
    """A vector picks whole rows, where broadcasting would pick columns."""
    same_shape(g, yes, no, *[condition] * (g.rank(condition) > 1))
    if g.rank(condition) == 1:
        condition = unsqueeze(g, condition, range(1, g.rank(no if yes.shape is None else yes)))
    return g.op("Where", condition, yes, no)


@tensorflow_op("ClipByValue")
def clip(g: Builder, node: Node, x: Value, low: Value, high: Value) -> Value:
    return g.op("Max", g.op("Min", x, high), low)  # if the bounds cross, `low` wins; in ONNX's Clip, `high` does


@tensorflow_op("Cast")
def cast(g: Builder, node: Node, x: Value) -> Value:
    source, target = g.dtype(x), node.attr("DstT")
    if source != target and STRING in (source, target):
        raise RegraftError("TensorFlow cannot cast strings")
    if node.attr("Truncate", False) and is_float(source) and is_float(target) and target.itemsize <= source.itemsize:
        node.choice("Truncate", False)
    if source.kind != "c" and target.kind != "c":
        return g.cast(x, target)
    parts = parts_of(g, x) if source.kind == "c" else [x]
    if target.kind != "c":
        return g.cast(parts[0], target)
    return complex_of(g, *(g.cast(part, np.finfo(target).dtype) for part in parts))


@tensorflow_op("LeftShift", "RightShift")
def shift(g: Builder, node: Node, x: Value, count: Value) -> Any:
    """ONNX shifts only unsigned numbers. TensorFlow clamps the count, and keeps the sign when it shifts right."""
    dtype = g.dtype(x)
    steps = smaller(larger(Term(g, count), 0), 8 * dtype.itemsize - 1).cast(np.uint64)

    def shifted(bits: Term) -> Term:
        return bits.cast(np.uint64).op("BitShift", steps, direction=node.op.removesuffix("Shift").upper()).cast(dtype)

    if node.op == "LeftShift" or dtype.kind == "u":
        return compute(g, shifted, x)
    return compute(g, lambda x: where(x < 0, -1 - shifted(-1 - x), shifted(x)), x)


@tensorflow_op("Bucketize")
def bucketize(g: Builder, node: Node, x: Value) -> Value:
    boundaries = np.array(node.attr("boundaries"), np.float32)
    common = np.float64 if g.dtype(x) == np.float64 else np.float32
    passed = g.op("Not", g.op("Less", g.op("Unsqueeze", g.cast(x, common), [-1]), boundaries.astype(common)))
    return g.op("ReduceSum", g.cast(passed, np.int32), [-1], keepdims=0)
