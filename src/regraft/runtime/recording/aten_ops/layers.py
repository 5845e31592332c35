"""Matrix products, normalisation and attention."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from regraft.runtime.recording.aten_ops.table import OnnxOp, Spelling, aten_op, like
from regraft.runtime.recording.tensors import TorchTensor

MaybeTensor: TypeAlias = TorchTensor | None


@aten_op("matmul", "mm", "bmm")
def product(x: TorchTensor, other: MaybeTensor = None, mat2: MaybeTensor = None, **_: object) -> Spelling:
    return OnnxOp("MatMul", x, mat2 if other is None else other) if x.is_floating_point() else None


@aten_op("linear")
def linear(x: TorchTensor, weight: TorchTensor, bias: MaybeTensor, **_: object) -> Spelling:
    if x.ndim == weight.ndim == 2:
        return OnnxOp("Gemm", x, weight, *([] if bias is None else [bias]), transB=1)
    return OnnxOp("MatMul", x, weight.t()) if bias is None else OnnxOp("Add", x @ weight.t(), bias)


@aten_op("addmm")
def affine(bias: TorchTensor, mat1: TorchTensor, mat2: TorchTensor, beta: float, alpha: float, **_: object) -> Spelling:
    return OnnxOp("Gemm", mat1, mat2, bias, alpha=float(alpha), beta=float(beta)) if beta else None


@aten_op("baddbmm")
def batched_affine(
    bias: TorchTensor, batch1: TorchTensor, batch2: TorchTensor, beta: float, alpha: float, **_: object
) -> Spelling:
    scaled = batch1 @ batch2 if alpha == 1 else batch1 @ batch2 * alpha
    return scaled.add(bias, alpha=beta) if beta else scaled


@aten_op("einsum")
def einsum(equation: str, tensors: Sequence[TorchTensor], **_: object) -> Spelling:
    simple = "->" in equation and "..." not in equation and tensors[0].is_floating_point()
    return OnnxOp("Einsum", *tensors, equation=equation.replace(" ", "")) if simple else None


def _scale_and_shift(x: TorchTensor, weight: MaybeTensor, bias: MaybeTensor, shape: Sequence[int]) -> list[TorchTensor]:
    return [x.new_ones(shape) if weight is None else weight, x.new_zeros(shape) if bias is None else bias]


@aten_op("batch_norm")
def batch_norm(
    x: TorchTensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_var: MaybeTensor,
    training: bool,
    eps: float,
    **_: object,
) -> Spelling:
    axes = [0, *range(2, x.ndim)]
    statistics = (x.mean(axes), x.var(axes, correction=0)) if training else (running_mean, running_var)
    return OnnxOp("BatchNormalization", x, *_scale_and_shift(x, weight, bias, x.shape[1:2]), *statistics, epsilon=eps)


@aten_op("instance_norm")
def instance_norm(
    x: TorchTensor, weight: MaybeTensor, bias: MaybeTensor, use_input_stats: bool, eps: float, **named: MaybeTensor
) -> Spelling:
    if not use_input_stats:
        return batch_norm(x, weight, bias, named["running_mean"], named["running_var"], False, eps)
    return OnnxOp("InstanceNormalization", x, *_scale_and_shift(x, weight, bias, x.shape[1:2]), epsilon=eps)


@aten_op("layer_norm")
def layer_norm(
    x: TorchTensor, normalized_shape: Sequence[int], weight: MaybeTensor, bias: MaybeTensor, eps: float, **_: object
) -> Spelling:
    weights = _scale_and_shift(x, weight, bias, normalized_shape)
    return OnnxOp("LayerNormalization", x, *weights, axis=-len(normalized_shape), epsilon=eps)


@aten_op("group_norm")
def group_norm(
    x: TorchTensor, num_groups: int, weight: MaybeTensor, bias: MaybeTensor, eps: float, **_: object
) -> Spelling:
    weights = _scale_and_shift(x, weight, bias, x.shape[1:2])
    return OnnxOp("GroupNormalization", x, *weights, num_groups=num_groups, epsilon=eps)


@aten_op("rms_norm")
def rms_norm(
    x: TorchTensor, normalized_shape: Sequence[int], weight: MaybeTensor, eps: float | None, **_: object
) -> Spelling:
    wide = _widened(x)
    mean_square = wide.pow(2).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    normed = wide * (mean_square + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return (normed if weight is None else normed * weight).to(x.dtype)


@aten_op("scaled_dot_product_attention")
def attention(
    query: TorchTensor,
    key: TorchTensor,
    value: TorchTensor,
    attn_mask: MaybeTensor,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
    **_: object,
) -> Spelling:
    """A query that may attend to nothing gives zeros."""
    if dropout_p:
        return None
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = _widened(query) @ _widened(key).transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    causal = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else None
    for mask in (mask for mask in (attn_mask, causal) if mask is not None):
        scores = scores + (torch.where(mask, like(scores, 0), -math.inf) if mask.dtype == torch.bool else mask)
    weights = scores.softmax(-1)
    if (scores.amax(-1) == -math.inf).any():
        weights = weights.masked_fill(weights.isnan(), 0)
    return (weights @ _widened(value)).to(query.dtype)


def _widened(x: TorchTensor) -> TorchTensor:
    """Fused kernels keep what lies between their steps in float32 at least."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
