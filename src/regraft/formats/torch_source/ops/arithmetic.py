"""Element-wise arithmetic, comparisons and casts."""

import functools
from collections.abc import Callable, Sequence

from regraft.core.dtypes import is_float
from regraft.formats.torch_source.syntax import ANCHOR, Expr, binary, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, dtype_of

OPERATORS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "And": "&",
    "Or": "|",
    "Xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
    "Equal": "==",
    "Less": "<",
    "LessOrEqual": "<=",
    "Greater": ">",
    "GreaterOrEqual": ">=",
}
NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": True, "Or": False}
_FUNCTIONS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Reciprocal Round Sigmoid "
    "Sin Sinh Sqrt Tan Tanh"
).split()
_COMPARISONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_CASTS = {"int32": "int", "int64": "long", "float16": "half", "float32": "float", "float64": "double"}


def is_neutral(op: str, number: Number, on_left: bool = False) -> bool:
    """Whether the op then gives its other operand, as `x + 0` does."""
    return op in NEUTRAL and number == NEUTRAL[op] and not (on_left and op in ("Sub", "Div"))


def _operands(t: Translator, a: Value, b: Value) -> tuple[Number, Number]:
    """Numbers where they can be, but not both."""
    left, right = t.operand(a, [b]), t.operand(b, [a])
    return (t(a) if t.is_number(a, [b]) and t.is_number(b, [a]) else left), right


@translates(*_FUNCTIONS)
def function(t: Translator, x: Value) -> Expr:
    return torch.attribute(t.node.op_type.lower())(t(x))


@translates(*OPERATORS)
def operator(t: Translator, a: Value, b: Value) -> Expr:
    if a is b and t.node.op_type == "Mul":
        return t(a).square()
    if a is b and t.node.op_type in _COMPARISONS:
        return t(a).attribute(_COMPARISONS[t.node.op_type])(t(a))  # linters take `x == x` for a mistake
    left, right = _operands(t, a, b)
    if is_neutral(t.node.op_type, right):
        return t(a)
    if is_neutral(t.node.op_type, left, on_left=True):
        return t(b)
    return binary(OPERATORS[t.node.op_type], left, right)


@translates("Div")
def divide(t: Translator, a: Value, b: Value) -> Expr:
    if is_float(dtype_of(a)):
        left, right = _operands(t, a, b)
        # PyTorch takes `6 / x` for `x.reciprocal() * 6`, which may fall just short of a whole number.
        return torch.div(left, right) if t.is_number(a, [b]) and left != 1 else binary("/", left, right)
    return torch.div(t(a), t.operand(b, [a]), rounding_mode="trunc")


@translates("Mod")
def modulo(t: Translator, a: Value, b: Value, *, fmod: int = 0) -> Expr:
    return torch.fmod(t(a), t.operand(b, [a])) if fmod else t(a) % t.operand(b, [a])


@translates("Pow")
def power(t: Translator, x: Value, exponent: Value) -> Expr:
    if is_float(dtype_of(x)) and t.is_number(exponent, [x]):
        number = t.operand(exponent, [x])
        return t(x).square() if number == 2 else t(x).pow(number)
    result = torch.pow(t(x), t(exponent))
    return result if x.dtype == exponent.dtype else converted(t, result, x)


@translates("BitShift")
def shift(t: Translator, x: Value, by: Value, *, direction: str) -> Expr:
    return binary("<<" if direction == "LEFT" else ">>", t(x), t.operand(by, [x]))


@translates("Neg")
def negative(t: Translator, x: Value) -> Expr:
    return -t(x)


@translates("Not", "BitwiseNot")
def invert(t: Translator, x: Value) -> Expr:
    return ~t(x)


@translates("Sign")
def sign(t: Translator, x: Value) -> Expr:
    signs = torch.sign(t(x))  # PyTorch gives 0 for NaN
    return torch.where(t(x).isnan(), t(x), signs) if is_float(dtype_of(x)) else signs


@translates("IsInf")
def is_infinite(t: Translator, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if not detect_negative and not detect_positive:
        return torch.zeros_like(t(x), dtype=torch.bool)
    side = "" if detect_negative and detect_positive else "pos" if detect_positive else "neg"
    return torch.attribute(f"is{side}inf")(t(x))


@translates("Max", "Min")
def extreme(t: Translator, *xs: Value) -> Expr:
    larger = t.node.op_type == "Max"
    if len(xs) == 2:
        for x, bound in (xs, xs[::-1]):
            if t.is_number(bound, [x]):
                return t(x).clamp(**{"min" if larger else "max": t.operand(bound, [x])})
    return _in_steps(t, torch.maximum if larger else torch.minimum, xs)


@translates("Sum", "Mean")
def total(t: Translator, *xs: Value) -> Expr:
    added = _in_steps(t, functools.partial(binary, "+"), xs)
    return added if t.node.op_type == "Sum" else added / len(xs)


def _in_steps(t: Translator, combine: Callable[[Expr, Expr], Expr], xs: Sequence[Value]) -> Expr:
    """With a statement for each term, since one expression of hundreds would be nested too deeply."""
    return functools.reduce(lambda a, b: t.let(combine(a, b), "", xs[0]), map(t, xs))


@translates("Where")
def where(t: Translator, condition: Value, a: Value, b: Value) -> Expr:
    if holds(a) == "bool":
        return torch.where(t(condition), t(a), t(b))
    left, right = t.operand(a, [condition, b]), t.operand(b, [condition, a])
    both = t.is_number(a, [condition, b]) and t.is_number(b, [condition, a])
    return torch.where(t(condition), t(a) if both else left, right)


@translates("Cast", "CastLike")
def cast(t: Translator, x: Value, like: Value | None = None) -> Expr:
    result = t.node.outputs[0]
    if "float" in holds(result) and (numbers := t.numbers(x)) is not None:
        return t.new("tensor", result, numbers.tolist())
    return converted(t, t(x), result)


def converted(t: Translator, x: Expr, like: Value) -> Expr:
    if t.follows_input(like):
        return x.to(ANCHOR.dtype)
    return x.attribute(_CASTS[holds(like)])() if holds(like) in _CASTS else x.to(t.dtype(like))


@translates("BitCast")
def reinterpret(t: Translator, x: Value) -> Expr:
    return t(x).view(t.dtype(t.node.outputs[0]))
