"""Element-wise ops, activations and reductions."""

from collections.abc import Sequence
from functools import partial

import torch

from regraft.comparing.recording.tensors import TorchTensor, numpy_dtype
from regraft.comparing.recording.twins.table import RULES, Operand, Spelling, Twin, like, twin_of
from regraft.graph.common import onnx_type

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
    return None if x.is_complex() else Twin(op, x)


def _real(op: str, x: TorchTensor, **_: object) -> Spelling:
    return Twin(op, x) if x.is_floating_point() else None


def _binary(op: str, x: Operand, other: Operand, **_: object) -> Spelling:
    dtype, tensor = torch.result_type(x, other), x if isinstance(x, torch.Tensor) else other
    if dtype.is_complex or dtype == torch.bool:
        return None
    return Twin(op, like(tensor, x, dtype), like(tensor, other, dtype))


def _logical(op: str, x: TorchTensor, other: Operand | None = None, **_: object) -> Spelling:
    operands = [x] if other is None else [x, other]
    return Twin(op, *operands) if all(getattr(each, "dtype", None) == torch.bool for each in operands) else None


def _sum(op: str, x: Operand, other: Operand, alpha: float = 1, **_: object) -> Spelling:
    return _binary(op, x, other if alpha == 1 else other * alpha)


def _reduction(
    op: str, x: TorchTensor, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None, **_: object
) -> Spelling:
    if x.is_complex() or not x.ndim:
        return None
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    counting = op == "ReduceSum" and not x.is_floating_point()
    return Twin(op, x.to(dtype or (torch.int64 if counting else x.dtype)), axes, keepdims=int(keepdim))


def _place(op: str, x: TorchTensor, dim: int | None, keepdim: bool, **_: object) -> Spelling:
    return None if dim is None else Twin(op, x, axis=dim, keepdims=int(keepdim))


def _softmax(op: str, x: TorchTensor, dim: int, dtype: torch.dtype | None = None, **_: object) -> Spelling:
    return Twin(op, x.to(dtype or x.dtype), axis=dim) if x.ndim else None


for _rule, _ops in (
    (_signed, _ANY_NUMBER),
    (_real, _REAL),
    (_binary, _BINARY),
    (_logical, {f"{kind}_{name}": op for name, op in _LOGICAL.items() for kind in ("logical", "bitwise")}),
    (_sum, {"add": "Add", "sub": "Sub"}),
    (_reduction, _REDUCTIONS),
    (_place, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    (_softmax, {"softmax": "Softmax", "_softmax": "Softmax", "log_softmax": "LogSoftmax"}),
):
    RULES.update({name: partial(_rule, op) for name, op in _ops.items()})


@twin_of("to", "_to_copy")
def cast(x: TorchTensor, dtype: torch.dtype | None = None, other: TorchTensor | None = None, **_: object) -> Spelling:
    dtype = dtype or (x if other is None else other).dtype
    return x if dtype == x.dtype else Twin("Cast", x, to=int(onnx_type(numpy_dtype(dtype))))


@twin_of("rsub")
def subtract_from(x: TorchTensor, other: Operand, alpha: float, **_: object) -> Spelling:
    return _sum("Sub", other, x, alpha)


@twin_of("div")
def divide(x: TorchTensor, other: Operand, rounding_mode: str | None = None, **_: object) -> Spelling:
    if rounding_mode:
        return None
    return _binary("Div", x if torch.result_type(x, other).is_floating_point else x.float(), other)


@twin_of("pow")
def power(x: Operand, exponent: Operand, **_: object) -> Spelling:
    return _binary("Pow", x, exponent) if torch.result_type(x, exponent).is_floating_point else None


@twin_of("rsqrt")
def inverse_root(x: TorchTensor, **_: object) -> Spelling:
    return x.sqrt().reciprocal()


@twin_of("round")
def nearest(x: TorchTensor, decimals: int = 0, **_: object) -> Spelling:
    return None if decimals else _real("Round", x)


@twin_of("ne")
def unequal(x: TorchTensor, other: Operand, **_: object) -> Spelling:
    return ~(x == other)


@twin_of("where")
def where(condition: TorchTensor, /, other: Operand | None = None, **named: Operand) -> Spelling:
    if other is None or (dtype := torch.result_type(named["self"], other)) == torch.bool or dtype.is_complex:
        return None
    return Twin("Where", condition.bool(), like(condition, named["self"], dtype), like(condition, other, dtype))


@twin_of("masked_fill")
def masked_fill(x: TorchTensor, mask: TorchTensor, value: Operand, **_: object) -> Spelling:
    return None if x.dtype == torch.bool else Twin("Where", mask, like(x, value), x)


@twin_of("clamp", "clamp_min", "clamp_max")
def clip(x: TorchTensor, min: Operand | None = None, max: Operand | None = None, **_: object) -> Spelling:
    bounds = [bound for bound in (min, max) if bound is not None]
    if any(torch.result_type(x, bound) != x.dtype or getattr(bound, "ndim", 0) for bound in bounds):
        return None
    return Twin("Clip", x, *(None if bound is None else like(x, bound) for bound in (min, max)))


@twin_of("hardtanh", "relu6")
def hard_tanh(x: TorchTensor, min_val: float = 0, max_val: float = 6, **_: object) -> Spelling:
    return clip(x, min_val, max_val)


@twin_of("hardsigmoid")
def hard_sigmoid(x: TorchTensor, **_: object) -> Spelling:
    return Twin("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@twin_of("leaky_relu")
def leaky_relu(x: TorchTensor, negative_slope: float, **_: object) -> Spelling:
    return Twin("LeakyRelu", x, alpha=float(negative_slope))


@twin_of("prelu")
def prelu(x: TorchTensor, weight: TorchTensor, **_: object) -> Spelling:
    return Twin("PRelu", x, weight.reshape(-1, *[1] * (x.ndim - 2)))


@twin_of("elu")
def elu(x: TorchTensor, alpha: float, scale: float, input_scale: float, **_: object) -> Spelling:
    return Twin("Elu", x, alpha=float(alpha)) if scale == input_scale == 1 else None


@twin_of("celu")
def celu(x: TorchTensor, alpha: float, **_: object) -> Spelling:
    return Twin("Celu", x, alpha=float(alpha))


@twin_of("softplus")
def softplus(x: TorchTensor, beta: float, threshold: float, **_: object) -> Spelling:
    return Twin("Softplus", x) if beta == 1 and threshold >= 20 else None


@twin_of("gelu")
def gelu(x: TorchTensor, approximate: str, **_: object) -> Spelling:
    return Twin("Gelu", x, approximate=approximate)


@twin_of("silu")
def swish(x: TorchTensor, **_: object) -> Spelling:
    return Twin("Mul", x, x.sigmoid())


@twin_of("glu")
def gated(x: TorchTensor, dim: int, **_: object) -> Spelling:
    value, gate = x.chunk(2, dim)
    return Twin("Mul", value, gate.sigmoid())


@twin_of("max")
def maximum(x: TorchTensor, dim: int | None = None, keepdim: bool = False, **named: object) -> Spelling:
    if "other" in named:
        return None
    return x.amax() if dim is None else (x.amax(dim, keepdim), x.argmax(dim, keepdim))


@twin_of("min")
def minimum(x: TorchTensor, dim: int | None = None, keepdim: bool = False, **named: object) -> Spelling:
    if "other" in named:
        return None
    return x.amin() if dim is None else (x.amin(dim, keepdim), x.argmin(dim, keepdim))


@twin_of("var")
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
    return None if count <= lost else mean_square * (count / (count - lost)) if lost else mean_square


@twin_of("std")
def deviation(x: TorchTensor, **named: object) -> Spelling:
    squared = variance(x, **named)  # type: ignore[arg-type]
    return None if squared is None else Twin("Sqrt", squared)


@twin_of("linalg_vector_norm")
def norm(x: TorchTensor, ord: float, dim: Axes, keepdim: bool, dtype: torch.dtype | None, **_: object) -> Spelling:
    return _reduction(f"ReduceL{ord:g}", x, dim, keepdim, dtype) if ord in (1, 2) else None


@twin_of("cumsum")
def running_sum(x: TorchTensor, dim: int, dtype: torch.dtype | None, **_: object) -> Spelling:
    return Twin("CumSum", x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)), like(x, dim, torch.int64))


@twin_of("topk")
def top(x: TorchTensor, k: int, dim: int, largest: bool, sorted: bool, **_: object) -> Spelling:
    return Twin("TopK", x, [k], axis=dim, largest=int(largest)) if sorted else None


@twin_of("sort")
def sort(x: TorchTensor, dim: int, descending: bool, **_: object) -> Spelling:
    return Twin("TopK", x, [x.shape[dim]], axis=dim, largest=int(descending)) if x.is_floating_point() else None
