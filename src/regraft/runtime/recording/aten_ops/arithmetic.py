"""Element-wise ops, activations and reductions."""

from collections.abc import Sequence
from functools import partial

import torch

from regraft.graph.common import onnx_type
from regraft.runtime.recording.aten_ops.table import RULES, OnnxOp, Operand, Spelling, aten_op, like
from regraft.runtime.recording.tensors import TorchTensor, numpy_dtype

_ANY_NUMBER = {"abs": "Abs", "neg": "Neg", "sign": "Sign"}
_REAL = {
    **{op.lower(): op for op in "Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Mish Reciprocal Relu Selu".split()},
    **{op.lower(): op for op in "HardSwish IsNaN Sigmoid Sin Sinh Sqrt Tan Tanh".split()},
}
_BINARY = {
    **{"mul": "Mul", "maximum": "Max", "minimum": "Min", "eq": "Equal"},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}

Axes = int | Sequence[int] | None


def _signed(op: str, x: TorchTensor, **_: object) -> Spelling:
    return None if x.is_complex() else OnnxOp(op, x)


def _real(op: str, x: TorchTensor, **_: object) -> Spelling:
    return OnnxOp(op, x) if x.is_floating_point() else None


def _binary(op: str, x: Operand, other: Operand, **_: object) -> Spelling:
    dtype, tensor = torch.result_type(x, other), x if isinstance(x, torch.Tensor) else other
    if dtype.is_complex or dtype == torch.bool:
        return None
    return OnnxOp(op, like(tensor, x, dtype), like(tensor, other, dtype))


def _logical(op: str, x: TorchTensor, other: Operand | None = None, **_: object) -> Spelling:
    operands = [x] if other is None else [x, other]
    return OnnxOp(op, *operands) if all(getattr(each, "dtype", None) == torch.bool for each in operands) else None


def _sum(op: str, x: Operand, other: Operand, alpha: float = 1, **_: object) -> Spelling:
    return _binary(op, x, other if alpha == 1 else other * alpha)


def _reduction(
    op: str, x: TorchTensor, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None, **_: object
) -> Spelling:
    if x.is_complex() or not x.ndim:
        return None
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    counting = op == "ReduceSum" and not x.is_floating_point()
    return OnnxOp(op, x.to(dtype or (torch.int64 if counting else x.dtype)), axes, keepdims=int(keepdim))


def _place(op: str, x: TorchTensor, dim: int | None, keepdim: bool, **_: object) -> Spelling:
    return None if dim is None else OnnxOp(op, x, axis=dim, keepdims=int(keepdim))


def _extreme(op: str, x: TorchTensor, dim: int | None = None, keepdim: bool = False, **named: object) -> Spelling:
    if "other" in named:
        return None
    values, places = (x.amax, x.argmax) if op == "Max" else (x.amin, x.argmin)
    return values() if dim is None else (values(dim, keepdim), places(dim, keepdim))


def _softmax(op: str, x: TorchTensor, dim: int, dtype: torch.dtype | None = None, **_: object) -> Spelling:
    return OnnxOp(op, x.to(dtype or x.dtype), axis=dim) if x.ndim else None


for _rule, _ops in (
    (_signed, _ANY_NUMBER),
    (_real, _REAL),
    (_binary, _BINARY),
    (_logical, {f"{kind}_{name}": op for name, op in _LOGICAL.items() for kind in ("logical", "bitwise")}),
    (_sum, {"add": "Add", "sub": "Sub"}),
    (_reduction, _REDUCTIONS),
    (_place, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    (_extreme, {"max": "Max", "min": "Min"}),
    (_softmax, {"softmax": "Softmax", "_softmax": "Softmax", "log_softmax": "LogSoftmax"}),
):
    RULES.update({name: partial(_rule, op) for name, op in _ops.items()})


@aten_op("to", "_to_copy")
def cast(x: TorchTensor, dtype: torch.dtype | None = None, other: TorchTensor | None = None, **_: object) -> Spelling:
    dtype = dtype or (x if other is None else other).dtype
    return x if dtype == x.dtype else OnnxOp("Cast", x, to=int(onnx_type(numpy_dtype(dtype))))


@aten_op("rsub")
def subtract_from(x: TorchTensor, other: Operand, alpha: float, **_: object) -> Spelling:
    return _sum("Sub", other, x, alpha)


@aten_op("div")
def divide(x: TorchTensor, other: Operand, rounding_mode: str | None = None, **_: object) -> Spelling:
    if rounding_mode:
        return None
    return _binary("Div", x if torch.result_type(x, other).is_floating_point else x.float(), other)


@aten_op("pow")
def power(x: Operand, exponent: Operand, **_: object) -> Spelling:
    return _binary("Pow", x, exponent) if torch.result_type(x, exponent).is_floating_point else None


@aten_op("rsqrt")
def inverse_root(x: TorchTensor, **_: object) -> Spelling:
    return x.sqrt().reciprocal()


@aten_op("round")
def nearest(x: TorchTensor, decimals: int = 0, **_: object) -> Spelling:
    return None if decimals else _real("Round", x)


@aten_op("ne")
def unequal(x: TorchTensor, other: Operand, **_: object) -> Spelling:
    return ~(x == other)


@aten_op("where")
def where(condition: TorchTensor, /, other: Operand | None = None, **named: Operand) -> Spelling:
    if other is None or (dtype := torch.result_type(named["self"], other)) == torch.bool or dtype.is_complex:
        return None
    return OnnxOp("Where", condition.bool(), like(condition, named["self"], dtype), like(condition, other, dtype))


@aten_op("masked_fill")
def masked_fill(x: TorchTensor, mask: TorchTensor, value: Operand, **_: object) -> Spelling:
    return None if x.dtype == torch.bool else OnnxOp("Where", mask, like(x, value), x)


@aten_op("clamp", "clamp_min", "clamp_max")
def clip(x: TorchTensor, min: Operand | None = None, max: Operand | None = None, **_: object) -> Spelling:
    bounds = [bound for bound in (min, max) if bound is not None]
    if any(torch.result_type(x, bound) != x.dtype or getattr(bound, "ndim", 0) for bound in bounds):
        return None
    return OnnxOp("Clip", x, *(None if bound is None else like(x, bound) for bound in (min, max)))


@aten_op("hardtanh", "relu6")
def hard_tanh(x: TorchTensor, min_val: float = 0, max_val: float = 6, **_: object) -> Spelling:
    return clip(x, min_val, max_val)


@aten_op("hardsigmoid")
def hard_sigmoid(x: TorchTensor, **_: object) -> Spelling:
    return OnnxOp("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@aten_op("leaky_relu")
def leaky_relu(x: TorchTensor, negative_slope: float, **_: object) -> Spelling:
    return OnnxOp("LeakyRelu", x, alpha=float(negative_slope))


@aten_op("prelu")
def prelu(x: TorchTensor, weight: TorchTensor, **_: object) -> Spelling:
    return OnnxOp("PRelu", x, weight.reshape(-1, *[1] * (x.ndim - 2)))


@aten_op("elu")
def elu(x: TorchTensor, alpha: float, scale: float, input_scale: float, **_: object) -> Spelling:
    return OnnxOp("Elu", x, alpha=float(alpha)) if scale == input_scale == 1 else None


@aten_op("celu")
def celu(x: TorchTensor, alpha: float, **_: object) -> Spelling:
    return OnnxOp("Celu", x, alpha=float(alpha))


@aten_op("softplus")
def softplus(x: TorchTensor, beta: float, threshold: float, **_: object) -> Spelling:
    return OnnxOp("Softplus", x) if beta == 1 and threshold >= 20 else None


@aten_op("gelu")
def gelu(x: TorchTensor, approximate: str, **_: object) -> Spelling:
    return OnnxOp("Gelu", x, approximate=approximate)


@aten_op("silu")
def swish(x: TorchTensor, **_: object) -> Spelling:
    return OnnxOp("Mul", x, x.sigmoid())


@aten_op("glu")
def gated(x: TorchTensor, dim: int, **_: object) -> Spelling:
    value, gate = x.chunk(2, dim)
    return OnnxOp("Mul", value, gate.sigmoid())


@aten_op("var")
def variance(
    x: TorchTensor,
    dim: Axes = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
    **_: object,
) -> Spelling:
    centred = x - x.mean(dim, keepdim=True)
    mean_square = (centred * centred).mean(dim, keepdim=keepdim)
    count, lost = x.numel() // max(1, mean_square.numel()), unbiased if correction is None else correction
    if count <= lost:
        return None
    return mean_square * (count / (count - lost)) if lost else mean_square


@aten_op("std")
def deviation(x: TorchTensor, **named: object) -> Spelling:
    squared = variance(x, **named)  # type: ignore[arg-type]
    return None if squared is None else OnnxOp("Sqrt", squared)


@aten_op("linalg_vector_norm")
def norm(x: TorchTensor, ord: float, dim: Axes, keepdim: bool, dtype: torch.dtype | None, **_: object) -> Spelling:
    return _reduction(f"ReduceL{ord:g}", x, dim, keepdim, dtype) if ord in (1, 2) else None


@aten_op("cumsum")
def running_sum(x: TorchTensor, dim: int, dtype: torch.dtype | None, **_: object) -> Spelling:
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    return OnnxOp("CumSum", x.to(dtype), like(x, dim, torch.int64))


@aten_op("topk")
def top(x: TorchTensor, k: int, dim: int, largest: bool, sorted: bool, **_: object) -> Spelling:
    return OnnxOp("TopK", x, [k], axis=dim, largest=int(largest)) if sorted else None


@aten_op("sort")
def sort(x: TorchTensor, dim: int, descending: bool, **_: object) -> Spelling:
    return OnnxOp("TopK", x, [x.shape[dim]], axis=dim, largest=int(descending)) if x.is_floating_point() else None
