"""Arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from regraft.core.dtypes import DType, is_float
from regraft.core.errors import RegraftError
from regraft.formats.keras.ops.functions.arguments import alike, floating, operand, promoted, tensor, typed
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json
from regraft.formats.keras.reading.values import FLOAT, INT, dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, log1p, smaller, where
from regraft.ops import spectra
from regraft.ops.elementwise import elementwise, fold, select_rows
from regraft.ops.indexing import true_places
from regraft.ops.joining import stack, unstack
from regraft.ops.operands import limits
from regraft.ops.shapes import full_like
from regraft.ops.special_functions import atan2, erfinv, is_negative


def _on_each(name: str, *xs: Term) -> Term:
    g, values = xs[0].g, [x.value for x in xs]
    if g.dtype(values[0]).kind != "c":
        return Term(g, elementwise(g, name, *values))
    return Term(g, spectra.magnitude(g, *values) if name == "abs" else spectra.complex_arithmetic(g, name, *values))


def _named(same: str = "", **renamed: str) -> dict[str, Callable[..., Term]]:
    """The framework's names, with the formulas of `elementwise`. `same` lists those that it has under that name."""
    names = {name: name for name in same.split()} | renamed
    return {theirs: functools.partial(_on_each, ours) for theirs, ours in names.items()}


def _dtype(x: Term) -> DType:
    return x.g.dtype(x.value)


def _parts(x: Term) -> list[Term]:
    parts = spectra.parts_of(x.g, x.value) if _dtype(x).kind == "c" else [x.value, full_like(x.g, x.value, 0)]
    return [Term(x.g, part) for part in parts]


def _conjugate(x: Term) -> Term:
    real, imaginary = _parts(x)
    return Term(x.g, spectra.complex_of(x.g, real.value, (-imaginary).value)) if _dtype(x).kind == "c" else x


def _log_add_exp(a: Term, b: Term) -> Term:
    return where(a == b, a + math.log(2), larger(a, b) + log1p((-abs(a - b)).op("Exp")))


def _exact_floor_divide(a: Term, b: Term) -> Term:
    """As in NumPy, 1 // 0.1 is 9."""
    if not is_float(_dtype(a)):
        return _on_each("floor_div", a, b)
    return where(b == 0, a / b, ((a - _on_each("floor_mod", a, b)) / b).op("Round"))


def _skipping_nan(op: str, a: Term, b: Term) -> Term:
    return where(a != a, b, where(b != b, a, a.op(op, b)))


def _true_divide(a: Term, b: Term) -> Term:
    dtype = _dtype(a)
    if dtype.kind in "iu":
        a, b = (x.cast(np.float64 if dtype.itemsize > 2 else FLOAT) for x in (a, b))
    return _on_each("div", a, b)


_COMPLEX: dict[str, Callable[..., Term]] = {
    "angle": lambda x: atan2(*_parts(x)[::-1]),
    "conj": _conjugate,
    "imag": lambda x: _parts(x)[1],
    "real": lambda x: _parts(x)[0],
}

# TensorFlow

_MATH: dict[str, Callable[..., Term]] = {
    **_named("abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc exp expm1 floor lgamma log log1p"),
    **_named("is_finite is_inf is_nan logical_not reciprocal rint rsqrt sign sin sinh sqrt square tan"),
    **_named("add equal greater greater_equal less less_equal logical_and logical_or maximum minimum not_equal pow"),
    **_named("squared_difference xdivy xlog1py xlogy", negative="neg", round="rint", subtract="sub", multiply="mul"),
    **_named("logical_xor", divide_no_nan="div_no_nan", multiply_no_nan="mul_no_nan", scalar_mul="mul"),
    **_named(floordiv="floor_div", floormod="floor_mod", mod="floor_mod"),
    **_COMPLEX,
    "atan2": atan2,
    "divide": _true_divide,
    "erfcinv": lambda x: erfinv(1 - x),
    "erfinv": erfinv,
    "ndtri": lambda x: erfinv(2 * x - 1) * math.sqrt(2),
    "reciprocal_no_nan": lambda x: where(x == 0, 0, 1 / x),
    "truediv": _true_divide,
}
_BITWISE = _named("bitwise_and bitwise_or bitwise_xor left_shift right_shift", invert="bitwise_not")
_TENSORFLOW: dict[str, Callable[..., Term]] = {
    **{f"math.{name}": formula for name, formula in _MATH.items()},
    **{f"bitwise.{name}": formula for name, formula in _BITWISE.items()},
    **_named(realdiv="div", truncatediv="truncate_div", truncatemod="truncate_mod"),
    "__operators__.add": _MATH["add"],
    "compat.v1.div": lambda a, b: _on_each("floor_div" if _dtype(a).kind in "iu" else "div", a, b),
    "compat.v1.floor_div": _MATH["floordiv"],
}


def _with_one_dtype(formula: Callable[..., Term]) -> Function:
    """TensorFlow calls the second operand `y`, or `x` if the first is `y`, as in atan2."""

    def function(g: Builder, first: Json, /, x: Json = None, y: Json = None) -> Term:
        given = [item for item in (first, x, y) if item is not None]
        return formula(*(Term(g, value) for value in alike(g, *given)))

    return function


tf_functions({name: _with_one_dtype(formula) for name, formula in _TENSORFLOW.items()})


def _compare(name: str, g: Builder, x: Json, other: Json = None) -> Value:
    if other is None:
        raise RegraftError(
            "Keras did not save its second operand", f"in the model, use tf.{name} in place of the operator"
        )
    return elementwise(g, name, *alike(g, x, other))


tf_function("__operators__.eq")(functools.partial(_compare, "equal"))
tf_function("__operators__.ne")(functools.partial(_compare, "not_equal"))


@tf_function("dtypes.saturate_cast")
@keras_op("SaturateCast")
def saturate_cast(g: Builder, x: Value, dtype: Json) -> Value:
    source, target = g.dtype(x), dtype if isinstance(dtype, np.dtype) else dtype_of(dtype)
    if source.kind == "b" or source == target:
        return g.cast(x, target)
    own, allowed = limits(source), (0, 1) if target.kind == "b" else (limits(target).min, limits(target).max)
    low, high = np.array([max(float(own.min), allowed[0]), min(float(own.max), allowed[1])]).astype(source)
    if is_float(source) and float(high) > float(allowed[1]):
        high = np.nextafter(high, low)
    return smaller(larger(Term(g, x), np.array(low)), np.array(high)).cast(target).value


@tf_function("where")
def pick(g: Builder, condition: Json, x: Json = None, y: Json = None) -> Value:
    condition = tensor(g, condition, bool)
    return true_places(g, condition) if x is None else g.op("Where", condition, *alike(g, x, y))


@tf_function("compat.v1.where")
def pick_rows(g: Builder, condition: Json, x: Json = None, y: Json = None) -> Value:
    return pick(g, condition) if x is None else select_rows(g, tensor(g, condition, bool), *alike(g, x, y))


def _clip(g: Builder, x: Json, low: Json, high: Json) -> Value:
    if isinstance(x, Value) and isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
        return g.op("Clip", *alike(g, x, low, high))
    return elementwise(g, "clip_by_value", *alike(g, x, low, high))


@tf_function("math.polyval")
def polynomial(g: Builder, coefficients: list[Json], x: Json) -> Term:
    variable, *terms = (Term(g, value) for value in alike(g, x, *coefficients))
    return functools.reduce(lambda total, term: total * variable + term, terms)


tf_functions(
    {
        "cast": typed,
        "clip_by_value": lambda g, x, clip_value_min, clip_value_max: _clip(g, x, clip_value_min, clip_value_max),
        "compat.v1.to_double": lambda g, x: tensor(g, x, np.float64),
        "compat.v1.to_float": lambda g, x: tensor(g, x, FLOAT),
        "compat.v1.to_int32": lambda g, x: tensor(g, x, INT),
        "compat.v1.to_int64": lambda g, x: tensor(g, x, np.int64),
        "convert_to_tensor": lambda g, x, dtype=None, dtype_hint=None: typed(g, x, dtype),
        "dtypes.complex": lambda g, real, imag: _complex(g, *alike(g, real, imag)),
        "identity stop_gradient": lambda g, x: tensor(g, x),
        "identity_n": lambda g, xs: [tensor(g, x) for x in xs],
        "math.add_n math.accumulate_n": lambda g, xs: fold(g, "add", alike(g, *xs)),
    }
)


def _complex(g: Builder, real: Value, imaginary: Value) -> Value:
    shape = g.op("Shape", g.op("Add", real, imaginary))
    return spectra.complex_of(g, g.op("Expand", real, shape), g.op("Expand", imaginary, shape))


# Keras 3

_OF_ANY_NUMBER: dict[str, Callable[..., Term]] = {
    **_named(Abs="abs", Absolute="abs", Negative="neg", Sign="sign", Square="square", Power="pow", Mod="floor_mod"),
    **_named(Subtract="sub", Fmod="truncate_mod", Equal="equal", NotEqual="not_equal", Less="less"),
    **_named(LessEqual="less_equal", Greater="greater", GreaterEqual="greater_equal", Maximum="maximum"),
    **_named(Minimum="minimum", BitwiseAnd="bitwise_and", BitwiseOr="bitwise_or", BitwiseXor="bitwise_xor"),
    **_named(BitwiseInvert="bitwise_not", BitwiseNot="bitwise_not", LeftShift="left_shift"),
    **_named(Trunc="trunc"),
    **_named(BitwiseLeftShift="left_shift", RightShift="right_shift", BitwiseRightShift="right_shift"),
    **{name.title(): formula for name, formula in _COMPLEX.items() if name != "angle"},
    "Add": lambda a, b: a | b if _dtype(a).kind == "b" else _on_each("add", a, b),
    "Conjugate": _conjugate,
    "FloorDivide": _exact_floor_divide,
    "Fmax": functools.partial(_skipping_nan, "Max"),
    "Fmin": functools.partial(_skipping_nan, "Min"),
    "Multiply": lambda a, b: a & b if _dtype(a).kind == "b" else _on_each("mul", a, b),
}
_OF_FLOATS: dict[str, Callable[..., Term]] = {
    **{name.title(): _MATH[name] for name in "angle ceil cos cosh erf erfc erfinv exp expm1 floor lgamma log".split()},
    **{name.title(): _MATH[name] for name in "reciprocal rsqrt sin sinh sqrt tan".split()},
    **{f"Arc{name}": _MATH[f"a{name}"] for name in "cos cosh sin sinh tan tan2 tanh".split()},
    **_named(Divide="div", TrueDivide="div", DivideNoNan="div_no_nan", Fabs="abs", FloatPower="pow"),
    **_named(Isfinite="is_finite", Isinf="is_inf", Isnan="is_nan", Log1p="log1p", Tanh="tanh"),
    **_named(Cbrt="cbrt", Deg2rad="radians", Rad2deg="degrees", Hypot="hypot", Log10="log10", Log2="log2"),
    "Copysign": lambda a, b: where(is_negative(b), -abs(a), abs(a)),
    "Exp2": lambda x: (x * math.log(2)).op("Exp"),
    "Heaviside": lambda a, b: where(a == 0, b, (a > 0).like(a)),
    "Isneginf": lambda x: x == -np.inf,
    "Isposinf": lambda x: x == np.inf,
    "Isreal": lambda x: _parts(x)[1] == 0,
    "Ldexp": lambda a, b: a * operand(a.g, 2, _dtype(a)).op("Pow", b),
    "Logaddexp": _log_add_exp,
    "Logaddexp2": lambda a, b: _log_add_exp(a * math.log(2), b * math.log(2)) / math.log(2),
    "Signbit": is_negative,
    "Sinc": lambda x: where(x == 0, 1, (x * math.pi).op("Sin") / (x * math.pi)),
}
_OF_TRUTHS = {f"Logical{name.title()}": _MATH[f"logical_{name}"] for name in ("and", "not", "or", "xor")}


def _promoting(formula: Callable[..., Term], real: bool) -> Function:
    return lambda g, *xs: formula(*promoted(g, *xs, real=real))


def _on_truths(formula: Callable[..., Term]) -> Function:
    return lambda g, *xs: formula(*(operand(g, x, bool) for x in xs))


keras_ops({name: _promoting(formula, real=False) for name, formula in _OF_ANY_NUMBER.items()})
keras_ops({name: _promoting(formula, real=True) for name, formula in _OF_FLOATS.items()})
keras_ops({name: _on_truths(formula) for name, formula in _OF_TRUTHS.items()})


@keras_op("Isclose")
def is_close(g: Builder, x1: Json, x2: Json, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Term:
    a, b = promoted(g, x1, x2)
    if not is_float(_dtype(a)):
        return a == b
    close = (a == b) | ((abs(a - b) <= abs(b) * rtol + atol) & (abs(b) < np.inf))
    return close | (a.op("IsNaN") & b.op("IsNaN")) if equal_nan else close


@keras_op("NanToNum")
def nan_to_num(g: Builder, x: Value, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Term:
    y = Term(g, x)
    if not is_float(g.dtype(x)):
        return y
    largest = float(limits(g.dtype(x)).max)
    y = where(y == np.inf, largest if posinf is None else posinf, where(y.op("IsNaN"), nan, y))
    return where(y == -np.inf, -largest if neginf is None else neginf, y)


@keras_op("Round")
def round_to(g: Builder, x: Value, decimals: int = 0) -> Term:
    if not decimals or (decimals > 0 and not is_float(g.dtype(x))):
        return _on_each("rint", Term(g, x))
    return ((floating(g, x) * 10.0**decimals).op("Round") / 10.0**decimals).cast(g.dtype(x))


@keras_op("Where")
def promote_and_pick(g: Builder, condition: Json, x1: Json = None, x2: Json = None) -> Term:
    truth = operand(g, condition, bool)
    return truth.op("NonZero").cast(INT) if x1 is None else where(truth, *promoted(g, x1, x2))


@keras_op("Select")
def select(g: Builder, conditions: list[Json], choices: list[Json], default: Json = 0) -> Term:
    *values, y = promoted(g, *choices, default)
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):
        y = where(operand(g, condition, bool), value, y)
    return y


keras_ops(
    {
        "Array Cast": lambda g, x, dtype=None: typed(g, x, dtype),
        "Clip": lambda g, x, x_min, x_max: _clip(g, x, x_min, x_max),
        "ConvertToTensor": lambda g, x, dtype=None, sparse=None, ragged=None: typed(g, x, dtype),
        "Copy StopGradient": lambda g, x: tensor(g, x),
        "Nonzero": lambda g, x: unstack(g, promote_and_pick(g, x).value, g.rank(x), axis=0),
        "Polar": lambda g, r, angle: _complex(g, *(g.op("Mul", r, g.op(op, angle)) for op in ("Cos", "Sin"))),
        "ViewAsComplex": lambda g, x: spectra.complex_of(g, *unstack(g, x, 2, axis=-1)),
        "ViewAsReal": lambda g, z: stack(g, spectra.parts_of(g, z), axis=-1),
    }
)
