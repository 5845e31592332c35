"""Quantised tensors, and products of them. Sums of integers are made in float64, where they are exact on any device."""

from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import dtype_name
from regraft.formats.torch_source.ops.arithmetic import converted
from regraft.formats.torch_source.ops.convolution import convolve
from regraft.formats.torch_source.syntax import Expr, binary, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Attributes, Value, dtype_of


@translates("QuantizeLinear")
def quantise(
    t: Translator,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    precision: int = 0,
) -> Expr:
    kind = dtype_name(ir.DataType(precision).numpy()) if precision else holds(scale)
    real = t(x) if holds(x) == kind or "float" not in kind else t(x).to(torch.attribute(kind))
    steps = torch.round(real / _along(t, scale, x, axis, block_size))
    steps = steps if kind == "float32" else steps.float()
    return _stored(t, steps, 0 if zero is None else _zero_point(t, zero, x, axis, block_size))


@translates("DequantizeLinear")
def dequantise(
    t: Translator, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0
) -> Expr:
    result = t.node.outputs[0]
    is_wide = holds(result) == holds(scale) == "float32"
    steps = converted(t, t(x), result) if is_wide else t(x).float()
    steps = _minus(steps, 0 if zero is None else _zero_point(t, zero, x, axis, block_size))
    real = binary("*", steps, _along(t, scale, x, axis, block_size))
    return real if is_wide else converted(t, real, result)


@translates("DynamicQuantizeLinear")
def quantise_by_range(t: Translator, x: Value) -> list[Expr]:
    low, high = t.let(t(x).min().clamp(max=0), "low", x), t.let(t(x).max().clamp(min=0), "high", x)
    scale = t.let(torch.where(binary(">", high, low), (high - low) / 255, 1.0), "scale", x)
    zero = t.let(torch.round(-low / scale).clamp(0, 255), "zero", x)
    return [_stored(t, torch.round(t(x) / scale), zero), scale, zero.to(torch.uint8)]


@translates("MatMulInteger")
def integer_product(
    t: Translator, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Expr:
    return (_centred(t, a, a_zero, -2) @ _centred(t, b, b_zero, -1)).int()


@translates("QLinearMatMul")
def quantised_product(t: Translator, *inputs: Value) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    sums = t.let(_centred(t, a, a_zero, -2) @ _centred(t, b, b_zero, -1), "sums", "float64")
    factor = _spread(t, a_scale, a, -2).float() * t(b_scale).float() / t(scale).float()
    return _stored(t, torch.round(sums.float() * factor), t.operand(zero, [a]))


@translates("ConvInteger")
def integer_convolution(
    t: Translator, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **geometry: Any
) -> Expr:
    return _sums(t, x, w, x_zero, w_zero, geometry).int()


@translates("QLinearConv")
def quantised_convolution(t: Translator, *inputs: Value, **geometry: Any) -> Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    sums = t.let(_sums(t, x, w, x_zero, w_zero, geometry), "sums", "float64")
    sums = sums + _spread(t, bias[0], x, 1) if bias else sums
    factor = t(x_scale) * _spread(t, w_scale, x, 1) / t(scale)
    return _stored(t, torch.round(sums.float() * factor), t.operand(zero, [x]))


def _sums(t: Translator, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, geometry: Attributes) -> Expr:
    return convolve(t, x, w, _centred(t, x, x_zero, 1), _centred(t, w, w_zero, 0), geometry)


def _centred(t: Translator, x: Value, zero: Value | None, axis: int) -> Expr:
    return t.let(_minus(t(x).double(), 0 if zero is None else _along(t, zero, x, axis)), "centred", "float64")


def _minus(x: Expr, zero: Number) -> Expr:
    return x if zero == 0 else x + -zero if isinstance(zero, int) and zero < 0 else x - zero


def _stored(t: Translator, steps: Expr, zero: Number) -> Expr:
    """Whole steps from the zero point, as the integers of the op's result."""
    limits = np.iinfo(dtype_of(result := t.node.outputs[0]))
    shifted = _minus(steps, -zero) if isinstance(zero, int) else steps + zero
    return converted(t, shifted.clamp(int(limits.min), int(limits.max)), result)


def _zero_point(t: Translator, zero: Value, x: Value, axis: int, block: int) -> Number:
    if (known := t.known(zero)) is not None and known.size and (known == known.flat[0]).all():
        return int(known.flat[0])
    return _spread(t, zero, x, axis, block, t(zero).int())


def _along(t: Translator, factors: Value, x: Value, axis: int, block: int = 0) -> Number:
    return t.number(factors) if t.literal(factors) is not None else _spread(t, factors, x, axis, block)


def _spread(t: Translator, factors: Value, x: Value, axis: int, block: int = 0, given: Expr | None = None) -> Expr:
    """One number, one for each index of `axis`, or one for each `block` of indices, so that it broadcasts over `x`."""
    given = given or t(factors)
    if block:
        return given.repeat_interleave(block, dim=axis).narrow(axis, 0, t.size(x, axis))
    if t.shape(factors) == (1,):
        return given.reshape(())
    after = t.rank(x) - 1 - axis % t.rank(x) if t.rank(factors) == 1 else 0
    return given.reshape(-1, *[1] * after) if after else given
