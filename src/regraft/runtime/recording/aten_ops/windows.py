"""Convolution, pooling, padding and resizing."""

from collections.abc import Sequence
from functools import partial

import torch

from regraft.runtime.recording.aten_ops.table import RULES, OnnxOp, Spelling, aten_op, like
from regraft.runtime.recording.tensors import TorchTensor

Sizes = Sequence[int]

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _each(sizes: Sizes | int, rank: int) -> list[int]:
    """One size may stand for every axis."""
    listed = [sizes] if isinstance(sizes, int) else list(sizes)
    return listed * rank if len(listed) == 1 else listed


@aten_op("convolution", "_convolution")
def convolution(
    x: TorchTensor,
    weight: TorchTensor,
    bias: TorchTensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    **_: object,
) -> Spelling:
    rank = weight.ndim - 2
    return OnnxOp(
        "ConvTranspose" if transposed else "Conv",
        *([x, weight] if bias is None else [x, weight, bias]),
        kernel_shape=list(weight.shape[2:]),
        strides=_each(stride, rank),
        pads=_each(padding, rank) * 2,
        dilations=_each(dilation, rank),
        group=groups,
        output_padding=_each(output_padding, rank) if transposed else None,
    )


def _pool(
    op: str,
    rank: int,
    x: TorchTensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    divisor_override: int | None = None,
    **_: object,
) -> Spelling:
    if x.ndim != rank + 2 or divisor_override:
        return None
    return OnnxOp(
        op,
        x,
        kernel_shape=_each(kernel_size, rank),
        strides=_each(stride or kernel_size, rank),
        pads=_each(padding, rank) * 2,
        dilations=None if dilation is None else _each(dilation, rank),
        ceil_mode=int(ceil_mode),
        count_include_pad=None if count_include_pad is None else int(count_include_pad),
    )


def _adaptive_average(rank: int, x: TorchTensor, output_size: Sizes, **_: object) -> Spelling:
    pairs = list(zip(x.shape[2:], _each(output_size, rank), strict=True))
    if all(wanted == 1 for _, wanted in pairs):
        return OnnxOp("GlobalAveragePool", x)
    if any(not wanted or size % wanted for size, wanted in pairs):
        return None
    window = [size // wanted for size, wanted in pairs]
    return x if set(window) == {1} else _pool("AveragePool", rank, x, window)


def _resize(mode: str, x: TorchTensor, output_size: Sizes, **named: object) -> Spelling:
    """A scale that is given places the samples, even where the size is rounded down."""
    if "scale_factors" in named:  # it is composed of the op that takes sizes
        return None
    aligned = named.get("align_corners")
    grid = "asymmetric" if mode == "nearest" else "align_corners" if aligned else "half_pixel"
    scales = [value for name, value in named.items() if name.startswith("scales") and isinstance(value, float)]
    if not aligned and any(a * scale != b for a, scale, b in zip(x.shape[2:], scales, output_size, strict=False)):
        return None
    sizes = [*x.shape[:2], *output_size]
    rounding = "floor" if mode == "nearest" else None
    return OnnxOp("Resize", x, None, None, sizes, mode=mode, coordinate_transformation_mode=grid, nearest_mode=rounding)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    RULES[f"max_pool{_rank}d"] = partial(_pool, "MaxPool", _rank)
    RULES[f"avg_pool{_rank}d"] = partial(_pool, "AveragePool", _rank)
    RULES[f"adaptive_avg_pool{_rank}d"] = partial(_adaptive_average, _rank)
    RULES[f"upsample_nearest{_rank}d"] = partial(_resize, "nearest")
    RULES[f"upsample_{_linear}{_rank}d"] = partial(_resize, "linear")
RULES["upsample_bicubic2d"] = partial(_resize, "cubic")


@aten_op("adaptive_max_pool2d")
def adaptive_maximum(x: TorchTensor, output_size: Sizes, **_: object) -> Spelling:
    """The second result is the place of each maximum."""
    if x.ndim != 4 or set(output_size) != {1}:
        return None
    return x.amax((2, 3), keepdim=True), x.flatten(2).argmax(2)[..., None, None]


@aten_op("pad", "constant_pad_nd")
def pad(x: TorchTensor, pad: Sizes, mode: str = "constant", value: float | None = None, **_: object) -> Spelling:
    """PyTorch lists the last axis first."""
    amounts = [*pad, *[0] * (2 * x.ndim - len(pad))]
    if x.dtype == torch.bool or (mode != "constant" and min(amounts) < 0):
        return None
    fill = [like(x, value)] if value else []
    return OnnxOp("Pad", x, [*amounts[-2::-2], *amounts[::-2]], *fill, mode=_PAD_MODES[mode]) if any(amounts) else x
