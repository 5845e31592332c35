"""Arithmetic, comparisons and logic on each element, by name: `elementwise(g, "floor_div", a, b)`.

Operands have one dtype, and broadcast as in NumPy.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable

import numpy as np

from regraft.core.dtypes import is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, expm1, larger, log1p, round_away, smaller, where
from regraft.ops.checks import require, same_shape
from regraft.ops.shapes import unsqueeze
from regraft.ops.special_functions import atan2, digamma, erfc_or_gelu, lgamma

_ONNX_OPS = {
    name: name.title().replace("_", "")
    for names in (
        "abs add ceil div exp floor log mul neg sign sqrt sub",
        "acos acosh asin asinh atan atanh cos cosh erf sin sinh tan tanh",
        "bitwise_and bitwise_not bitwise_or bitwise_xor equal greater less where",
    )
    for name in names.split()
} | {
    "greater_equal": "GreaterOrEqual",
    "is_nan": "IsNaN",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
}


def elementwise(g: Builder, name: str, *operands: Value) -> Value:
    if name in _ONNX_OPS:
        return g.op(_ONNX_OPS[name], *operands)
    return _FORMULAS[name](*(Term(g, x) for x in operands)).value


def fold(g: Builder, name: str, operands: Iterable[Value]) -> Value:
    """Combine any number of operands, two at a time."""
    return functools.reduce(functools.partial(elementwise, g, name), operands)


def select_rows(g: Builder, condition: Value, yes: Value, no: Value) -> Value:
    """A vector picks whole rows, where broadcasting would pick columns."""
    same_shape(g, yes, no)
    if g.rank(condition) > 1:
        same_shape(g, yes, no, condition)
    if g.rank(condition) == 1:
        condition = unsqueeze(g, condition, range(1, g.rank(no if yes.shape is None else yes)))
    return g.op("Where", condition, yes, no)


def _is_real(x: Term) -> bool:
    return is_float(x.g.dtype(x.value))


def _square(x: Term) -> Term:
    return x * x


def _floor_divide(a: Term, b: Term) -> Term:
    quotient = a / b
    if _is_real(a):
        return quotient.op("Floor")
    return quotient - (a % b != a - quotient * b).like(a)  # (a - a % b) / b would overflow near the lowest integer


def _floor_mod(a: Term, b: Term) -> Term:
    if not _is_real(a):
        return a % b
    rest = a.op("Mod", b, fmod=1)
    return where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _truncate(x: Term) -> Term:
    return where(x < 0, x.op("Ceil"), x.op("Floor")) if _is_real(x) else x


def _hypot(a: Term, b: Term) -> Term:
    """In float64, where the squares of float32 numbers cannot overflow."""
    return (_square(a.cast(np.float64)) + _square(b.cast(np.float64))).op("Sqrt").like(a)


def _power(base: Term, exponent: Term) -> Term:
    g = base.g
    if g.dtype(exponent.value).kind == "i":
        base = Term(g, require(g, base.value, "an integer is raised to a negative power", exponent >= 0))
    return base.op("Pow", exponent)


def _shift(x: Term, count: Term, direction: str) -> Term:
    """ONNX shifts only unsigned numbers. Here the count is clamped, and a shift to the right keeps the sign."""
    dtype = x.g.dtype(x.value)
    steps = smaller(larger(count, 0), 8 * dtype.itemsize - 1).cast(np.uint64)

    def shifted(bits: Term) -> Term:
        return bits.cast(np.uint64).op("BitShift", steps, direction=direction).cast(dtype)

    return shifted(x) if direction == "LEFT" or dtype.kind == "u" else where(x < 0, -1 - shifted(-1 - x), shifted(x))


_FORMULAS: dict[str, Callable[..., Term]] = {
    "atan2": atan2,
    "cbrt": lambda x: x.op("Sign") * abs(x).op("Pow", 1 / 3),
    "clip_by_value": lambda x, low, high: larger(smaller(x, high), low),  # if they cross `low` wins, unlike in Clip
    "degrees": lambda x: x * (180 / math.pi),
    "digamma": digamma,
    "div_no_nan": lambda a, b: where(b == 0, 0, a / b),
    "erfc": erfc_or_gelu,
    "expm1": expm1,
    "floor_div": _floor_divide,
    "floor_mod": _floor_mod,
    "hypot": _hypot,
    "is_finite": lambda x: abs(x) < np.inf,
    "is_inf": lambda x: abs(x) == np.inf,
    "left_shift": lambda x, count: _shift(x, count, "LEFT"),
    "lgamma": lgamma,
    "log10": lambda x: x.op("Log") / math.log(10),
    "log1p": log1p,
    "log2": lambda x: x.op("Log") / math.log(2),
    "mul_no_nan": lambda a, b: where(b == 0, 0, a * b),
    "not_equal": operator.ne,
    "pow": _power,
    "radians": lambda x: x * (math.pi / 180),
    "reciprocal": lambda x: x.op("Reciprocal") if _is_real(x) else 1 / x,
    "right_shift": lambda x, count: _shift(x, count, "RIGHT"),
    "rint": lambda x: x.op("Round") if _is_real(x) else x,  # halves go to the even number
    "round_half_away": round_away,  # as in C
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "square": _square,
    "squared_difference": lambda a, b: _square(a - b),
    "trunc": _truncate,
    "truncate_div": lambda a, b: _truncate(a / b),
    "truncate_mod": lambda a, b: a.op("Mod", b, fmod=1) if _is_real(a) else a - a / b * b,
    "xdivy": lambda a, b: where(a == 0, 0, a / b),
    "xlog1py": lambda x, y: where(x == 0, 0, x * log1p(y)),
    "xlogy": lambda x, y: where(x == 0, 0, x * y.op("Log")),
}
