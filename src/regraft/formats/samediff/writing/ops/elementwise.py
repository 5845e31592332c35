"""Activations, arithmetic and logic."""

import functools

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.samediff.writing.program import BOOL, FLOAT64, Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes
from regraft.graph.common import GUARD

_UNARY = {
    op: op.lower()
    for op in "Abs Acos Acosh Asin Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Sigmoid Sign Sin "
    "Sinh Softsign Sqrt Tan Tanh".split()
} | {"Round": "rint"}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Equal": "equals",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Min": "minimum",
    "Sum": "add",
    "And": "boolean_and",
    "Or": "boolean_or",
    "Xor": "not_equals",
}


@writes(*_UNARY)
def unary(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.each(_UNARY[node.op], x)


@writes("Asinh")
def asinh(sd: Program, node: OnnxNode, x: Var) -> Var:
    """ND4J's formula cancels near 0 and below it."""
    return sd.binary(
        "multiply", sd.cast(sd.each("asinh", sd.cast(sd.each("abs", x), FLOAT64)), x.dtype), sd.each("sign", x)
    )


@writes(*_BINARY)
def binary(sd: Program, node: OnnxNode, *xs: Var) -> Var:
    return functools.reduce(functools.partial(sd.binary, _BINARY[node.op]), xs)


@writes("Mean")
def mean(sd: Program, node: OnnxNode, *xs: Var) -> Var:
    return sd.binary("divide", functools.reduce(functools.partial(sd.binary, "add"), xs), len(xs))


@writes("Pow")
def power(sd: Program, node: OnnxNode, x: Var, exponent: Var) -> Var:
    if exponent.tensor is not None and exponent.shape == () and exponent.known("the exponent") == 2:
        return sd.binary("multiply", x, x)
    wide = x.dtype if x.dtype.kind == "f" else FLOAT64
    return sd.cast(sd.binary("Pow", sd.cast(x, wide), sd.cast(exponent, wide)), x.dtype)


@writes("Mod")
def remainder(sd: Program, node: OnnxNode, a: Var, b: Var) -> Var:
    """ND4J's own remainders go through float32 for integers."""
    if a.dtype.kind == "f":
        rest = sd.binary("multiply", sd.binary("floormod", sd.each("abs", a), sd.each("abs", b)), sd.each("sign", a))
    else:
        rest = sd.binary("subtract", a, sd.binary("multiply", sd.binary("divide", a, b), b))
    if node.attr("fmod"):
        return rest
    opposed = sd.binary("less", sd.binary("multiply", sd.each("sign", rest), sd.each("sign", b)), 0)
    return sd.select(opposed, sd.binary("add", rest, b), rest)


@writes("Not")
def logical_not(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.op("boolean_not", x)


@writes("IsNaN")
def is_nan(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.each("isnan", x, dtype=BOOL)


@writes("IsInf")
def is_infinite(sd: Program, node: OnnxNode, x: Var) -> Var:
    limits = np.finfo(x.dtype)
    above = sd.binary("greater", x, float(limits.max) if node.attr("detect_positive", 1) else np.inf)
    below = sd.binary("less", x, float(limits.min) if node.attr("detect_negative", 1) else -np.inf)
    return sd.binary("boolean_or", above, below)


@writes("Where")
def where(sd: Program, node: OnnxNode, condition: Var, a: Var, b: Var) -> Var:
    return sd.select(condition, a, b)


@writes("Cast", "CastLike")
def cast(sd: Program, node: OnnxNode, x: Var, like: Var | None = None) -> Var:
    return sd.binary("not_equals", x, 0) if node.dtype == BOOL != x.dtype else sd.cast(x, node.dtype)


@writes("Identity")
def identity(sd: Program, node: OnnxNode, x: Var) -> Var:
    return x


@writes("Dropout")
def dropout(sd: Program, node: OnnxNode, x: Var, ratio: Var | None = None, training: Var | None = None) -> Var:
    if training is not None and training.known("the training mode"):
        raise RegraftError("in training mode it is random")
    return x


@writes("Relu")
def relu(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.each("relu", x, 0)


@writes("LeakyRelu")
def leaky_relu(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.each("leakyrelu", x, node.attr("alpha", 0.01))


@writes("PRelu")
def parametric_relu(sd: Program, node: OnnxNode, x: Var, slope: Var) -> Var:
    return sd.binary("add", sd.each("relu", x, 0), sd.binary("multiply", sd.each("scalar_min", x, 0), slope))


@writes("ThresholdedRelu")
def thresholded_relu(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.select(sd.binary("greater", x, node.attr("alpha", 1.0)), x, sd.like(x, 0))


@writes("Clip")
def clip(sd: Program, node: OnnxNode, x: Var, low: Var | None = None, high: Var | None = None) -> Var:
    if [None if v is None or v.tensor is None else v.known("a bound").item() for v in (low, high)] == [0, 6]:
        return sd.each("relu6", x, 0)
    for op, bound in (("maximum", low), ("minimum", high)):
        x = x if bound is None else sd.binary(op, x, sd.reshape(bound, []))
    return x


@writes("Elu")
def elu(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.op("elu", x, floats=[node.attr("alpha", 1.0)], shape=x.shape)


@writes("Selu")
def selu(sd: Program, node: OnnxNode, x: Var) -> Var:
    y = sd.op("elu", x, floats=[node.attr("alpha", 1.6732632423543772)], shape=x.shape)
    return sd.binary("multiply", y, node.attr("gamma", 1.0507009873554805))


@writes("Celu")
def celu(sd: Program, node: OnnxNode, x: Var) -> Var:
    alpha = node.attr("alpha", 1.0)
    below = sd.binary("multiply", sd.each("expm1", sd.binary("divide", x, alpha)), alpha)
    return sd.binary("add", sd.each("relu", x, 0), sd.each("scalar_min", below, 0))


@writes("HardSigmoid")
def hard_sigmoid(sd: Program, node: OnnxNode, x: Var) -> Var:
    return ramp(sd, x, node.attr("alpha", 0.2), node.attr("beta", 0.5))


@writes("HardSwish")
def hard_swish(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.binary("multiply", x, ramp(sd, x, 1 / 6, 0.5))


def ramp(sd: Program, x: Var, slope: float, offset: float) -> Var:
    return sd.each("scalar_min", sd.each("relu", sd.binary("add", sd.binary("multiply", x, slope), offset), 0), 1)


@writes("Softplus")
def softplus(sd: Program, node: OnnxNode, x: Var) -> Var:
    """ND4J's own overflows from 89 on."""
    return sd.binary("add", sd.each("relu", x, 0), sd.each("log1p", sd.each("exp", sd.each("neg", sd.each("abs", x)))))


@writes("Mish")
def mish(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.binary("multiply", x, sd.each("tanh", softplus(sd, node, x)))


@writes(GUARD)
def guard(sd: Program, node: OnnxNode, x: Var, ok: Var) -> Var:
    return sd.checked(x, sd.unsqueeze(ok, [0]), f"{sd.scope} {node.attr('message')}")
