"""Transcendental functions that ONNX lacks. They keep their precision near zero and in the tails."""

import math

import numpy as np

from regraft.graph.common import made_by
from regraft.graph.formulas import Term, erfc, polynomial, where


def is_negative(x: Term) -> Term:
    return (x < 0) | (1 / x < 0)  # also -0


def atan2(y: Term, x: Term) -> Term:
    slope = where(abs(y) == abs(x), (y != 0).like(y), abs(y / x))  # 0/0 and inf/inf have angles too
    angle = where(is_negative(x), math.pi - slope.op("Atan"), slope.op("Atan"))
    return angle * (1 - 2 * is_negative(y).like(y))


def _is_in_gelu(x: Term) -> bool:
    """Whether `x` is -y / sqrt(2), as the exact GELU has it."""
    factors = node.inputs if (node := made_by(x.value, "Mul")) is not None else ()
    known = [x.g.known(factor) for factor in factors if factor is not None and factor.shape == ()]
    negated = any(made_by(factor, "Neg") is not None for factor in factors)
    return negated and any(factor is not None and abs(float(factor) - math.sqrt(0.5)) < 1e-3 for factor in known)


def erfc_or_gelu(x: Term) -> Term:
    """A GELU keeps the short form, which writers recognise. A workaround gives it its tail where that shows."""
    if _is_in_gelu(x):
        x.g.hint(short_erfc=True)
        return 1 - x.op("Erf")
    return erfc(x)


# Both series need a large argument, so they are taken at x + _SHIFT and brought back by the recurrence.
_SHIFT = 8


def lgamma(x: Term) -> Term:
    wide = x.cast(np.float64)
    z = where(wide < 0.5, 1 - wide, wide)
    far = z + _SHIFT
    stirling = polynomial(1 / (far * far), [1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]) / far
    steps = sum((z + k).op("Log") for k in range(_SHIFT))
    right = (far - 0.5) * far.op("Log") - far + math.log(2 * math.pi) / 2 + stirling - steps
    reflected = math.log(math.pi) - abs((math.pi * (wide - wide.op("Round"))).op("Sin")).op("Log") - right
    return where(abs(wide) == np.inf, np.inf, where(wide < 0.5, reflected, right)).like(x)


def digamma(x: Term) -> Term:
    wide = x.cast(np.float64)
    z = where(wide <= 0, 1 - wide, wide)
    far = z + _SHIFT
    series = polynomial(1 / (far * far), [1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0])
    right = far.op("Log") - 0.5 / far - series - sum(1 / (z + k) for k in range(_SHIFT))
    angle = math.pi * (wide - wide.op("Round"))
    reflected = where(
        angle == 0, where(wide == 0, -1 / wide, np.nan), right - math.pi * angle.op("Cos") / angle.op("Sin")
    )
    return where(wide <= 0, reflected, right).like(x)


# Giles' polynomials for the inverse of erf, in the centre and in the tails. Their relative error is about 1e-7.
_ERFINV_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087, -0.00125372503)
_ERFINV_TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773, -0.0076224613)


def erfinv(x: Term) -> Term:
    w = -((1 - x) * (1 + x)).op("Log")
    centre = polynomial(w - 2.5, (*_ERFINV_CENTRE, -0.00417768164, 0.246640727, 1.50140941))
    tails = polynomial(w.op("Sqrt") - 3, (*_ERFINV_TAILS, 0.00943887047, 1.00167406, 2.83297682))
    return where(w < 5, centre, where(abs(x) == 1, math.inf, tails)) * x
