"""Ops on quantised tensors, in ONNX's QDQ form: a float op between DequantizeLinear and QuantizeLinear.

A quantised tensor is recorded as the floats that it stands for.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from regraft.runtime.recording.aten_ops.table import OnnxOp, Record, Spelling, bound, like
from regraft.runtime.recording.tensors import AtenOp, TorchTensor

_ON_THE_GRID = frozenset(
    "clone contiguous dropout flatten max_pool1d max_pool2d max_pool3d permute relu reshape select slice squeeze "
    "transpose unsqueeze upsample_nearest2d view".split()
)
_BACK_TO_THE_GRID = frozenset("adaptive_avg_pool2d avg_pool2d hardtanh mean relu6 upsample_bilinear2d".split())
_INTEGERS = {torch.quint8: torch.uint8, torch.qint8: torch.int8}


def quantised_rule(
    op: AtenOp, args: Sequence[TorchTensor], kwargs: Mapping[str, object]
) -> Callable[..., Spelling] | None:
    kind = op.overloadpacket.__name__.removesuffix("_")
    if op.namespace == "quantized":
        rule = _RULES.get(kind.replace("_relu", ""))
        return rule and partial(_requantised, bound(rule, op, args, kwargs), "_relu" in kind, args)
    if kind == "quantize_per_tensor":
        return bound(_rounded, op, args, kwargs)
    if kind == "dequantize":
        return lambda record: args[0]
    if kind in _ON_THE_GRID or kind in _BACK_TO_THE_GRID:
        return partial(_in_floats, op, args, kwargs, kind in _BACK_TO_THE_GRID)
    return None


def _rounded(
    x: TorchTensor, scale: float, zero_point: int, dtype: torch.dtype, record: Record, **_: object
) -> Spelling:
    if dtype not in _INTEGERS:
        return None
    grid = like(x, scale), like(x, zero_point, _INTEGERS[dtype])
    quantise = partial(torch.quantize_per_tensor, x, float(scale), int(zero_point), dtype)
    return OnnxOp("DequantizeLinear", record(OnnxOp("QuantizeLinear", x, *grid), lambda: quantise().int_repr()), *grid)


def _in_floats(
    op: AtenOp, args: Sequence[TorchTensor], kwargs: Mapping[str, object], rounds: bool, record: Record
) -> Spelling:
    x = args[0]
    y = op(*tree_map_only(torch.Tensor, torch.dequantize, args), **kwargs)
    return _rounded(y, x.q_scale(), x.q_zero_point(), x.dtype, record) if rounds else y


def _requantised(rule: Callable[..., TorchTensor], relu: bool, args: Sequence[TorchTensor], record: Record) -> Spelling:
    """An op that gives a quantised result is told its scale and zero point last."""
    y = rule(record=record)
    y = y.relu() if relu else y
    x = args[0] if isinstance(args[0], torch.Tensor) else args[0][0]
    return _rounded(y, args[-2], args[-1], x.dtype, record) if x.is_quantized else y


def _unpacked(packed: torch.ScriptObject, record: Record) -> tuple[TorchTensor, TorchTensor | None]:
    """A layer's weight, as a step that dequantises it, and its bias."""
    weight, bias = packed.unpack() if packed._has_method("unpack") else torch.ops.quantized.linear_unpack(packed)
    if weight.qscheme() == torch.per_tensor_affine:
        scale, zero, axis = torch.tensor(weight.q_scale()), torch.tensor(weight.q_zero_point()), None
    else:
        scale, zero = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
        axis = weight.q_per_channel_axis()
    levels = weight.int_repr()
    step = OnnxOp("DequantizeLinear", levels, scale.float(), zero.to(levels.dtype), axis=axis)
    return record(step, weight.dequantize), bias


def _convolution(x: TorchTensor, record: Record, packed_weight: torch.ScriptObject, **_: object) -> TorchTensor:
    window = packed_weight.stride(), packed_weight.padding(), packed_weight.dilation(), packed_weight.groups()
    convolve = getattr(functional, f"conv{x.ndim - 2}d")
    return convolve(x.dequantize(), *_unpacked(packed_weight, record), *window)


def _linear(x: TorchTensor, record: Record, W_prepack: torch.ScriptObject, **_: object) -> TorchTensor:
    return functional.linear(x.dequantize(), *_unpacked(W_prepack, record))


def _dynamic_linear(
    x: TorchTensor, record: Record, W_prepack: torch.ScriptObject, reduce_range: bool, **_: object
) -> TorchTensor:
    grid = torch._choose_qparams_per_tensor(x, reduce_range)
    return _linear(torch.quantize_per_tensor(x, *grid, torch.quint8), record, W_prepack)


_RULES: dict[str, Callable[..., TorchTensor]] = {
    "conv2d": _convolution,
    "conv3d": _convolution,
    "linear": _linear,
    "linear_dynamic": _dynamic_linear,
    "add": lambda x, qb, **_: x.dequantize() + qb.dequantize(),
    "mul": lambda x, qb, **_: x.dequantize() * qb.dequantize(),
    "cat": lambda parts, dim, **_: torch.cat([part.dequantize() for part in parts], dim),
    "hardswish": lambda x, **_: functional.hardswish(x.dequantize()),
}
