"""Formulas written with Python's operators, which build ONNX ops.

    compute(g, lambda n: (n + stride - 1) // stride, g.size(x, 2))

The same formula serves a size that is known, where it is plain Python and gives a number, and one that is dynamic.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from regraft.core.dtypes import Array
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.plain_builder import Attribute, Operand


def _operator(op: str, swapped: bool = False) -> Callable[["Term", "Term | Operand"], "Term"]:
    return lambda a, b: apply(op, b, a) if swapped else apply(op, a, b)


@dataclass(frozen=True, eq=False)
class Term:
    """A value with operators. On integers `/` and `//` both round towards zero, as ONNX does."""

    g: Builder
    value: Value

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", swapped=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __matmul__ = _operator("MatMul")
    __array_ufunc__ = None  # so that `array * term` comes here

    def __eq__(self, other: "Term | Operand") -> "Term":  # type: ignore[override]
        return apply("Equal", self, other)

    def __ne__(self, other: "Term | Operand") -> "Term":  # type: ignore[override]
        return ~apply("Equal", self, other)

    def __neg__(self) -> "Term":
        return self.op("Neg")

    def __abs__(self) -> "Term":
        return self.op("Abs")

    def __invert__(self) -> "Term":
        return self.op("Not")

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth before the run: use where()")

    def op(self, op: str, /, *others: "Term | Operand", **attrs: Attribute) -> "Term":
        return apply(op, self, *others, **attrs)

    def cast(self, dtype: DTypeLike) -> "Term":
        return Term(self.g, self.g.cast(self.value, dtype))

    def like(self, other: "Term") -> "Term":
        return self.cast(self.g.dtype(other.value))


def term(g: Builder, x: object) -> Any:
    """Give a value operators. Numbers have their own."""
    return Term(g, x) if isinstance(x, Value) else x


def plain(x: object) -> Any:
    return x.value if isinstance(x, Term) else x


def compute(g: Builder, formula: Callable[..., Any], *operands: object) -> Any:
    """Apply `formula` to values and numbers. A tuple of results comes back as a list."""
    result = formula(*(term(g, x) for x in operands))
    return list(map(plain, result)) if isinstance(result, tuple) else plain(result)


def apply(op: str, /, *operands: Term | Operand, **attrs: Attribute) -> Term:
    g = next(x.g for x in operands if isinstance(x, Term))
    return Term(g, g.op(op, *map(plain, operands), **attrs))


@overload
def where(condition: Term, yes: Term | Operand, no: Term | Operand) -> Term: ...
@overload
def where(condition: bool, yes: Term | Operand, no: Term | Operand) -> Any: ...
def where(condition: Term | bool, yes: Term | Operand, no: Term | Operand) -> Any:
    return apply("Where", condition, yes, no) if isinstance(condition, Term) else yes if condition else no


@overload
def larger(a: Term, b: Term | Operand) -> Term: ...
@overload
def larger(a: float, b: Term | float) -> Any: ...
def larger(a: Any, b: Any) -> Any:
    return apply("Max", a, b) if isinstance(a, Term) or isinstance(b, Term) else max(a, b)


@overload
def smaller(a: Term, b: Term | Operand) -> Term: ...
@overload
def smaller(a: float, b: Term | float) -> Any: ...
def smaller(a: Any, b: Any) -> Any:
    return apply("Min", a, b) if isinstance(a, Term) or isinstance(b, Term) else min(a, b)


def round_away(x: Term) -> Term:
    """Halves go away from zero. Adding 0.5 first would itself round."""
    whole = abs(x).op("Floor")
    return (whole + (abs(x) - whole >= 0.5).like(x)) * x.op("Sign")


def log1p(x: Term) -> Term:
    """log(1 + x), corrected by what the sum rounded off."""
    rounded = 1 + x
    return rounded.op("Log") + where(abs(x) < 0.5, (x - (rounded - 1)) / rounded, 0)


def expm1(x: Term) -> Term:
    """exp(x) - 1, with no subtraction to lose digits in."""
    return (x * 0.5).op("Tanh") * (x.op("Exp") + 1)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The highest power comes first."""
    first, second, *others = coefficients
    return functools.reduce(lambda result, coefficient: x * result + coefficient, others, x * first + second)


@functools.cache
def _erfc_tail(degree: int) -> list[float]:
    """log(erfc(x) exp(x²) / t) is smooth in t = 2 / (2 + x). This interpolates it, as a polynomial in 2t - 1."""

    def smooth(u: Array) -> Array:
        return np.array([math.log(math.erfc(x) * (2 + x) / 2) + x * x for x in 4 / (u + 1) - 2])

    series = np.polynomial.Chebyshev.interpolate(smooth, degree, domain=[-0.858, 0.4])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef[::-1]]


def erfc(x: Term) -> Term:
    """1 - erf(x) is 0 from about x = 4, so the tail has a formula of its own."""
    t, tail = 2 / (2 + x), _erfc_tail(20 if x.g.dtype(x.value) == np.float64 else 12)
    return where(x > 1, t * (polynomial(2 * t - 1, tail) - x * x).op("Exp"), 1 - x.op("Erf"))
