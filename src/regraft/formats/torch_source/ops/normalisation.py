"""Normalisation layers. Statistics are buffers, and scales and shifts that the source stores are parameters."""

from collections.abc import Sequence

import numpy as np

from regraft.core.tensor import Tensor
from regraft.formats.torch_source.members import Constructor, Member, Stored
from regraft.formats.torch_source.syntax import NONE, Expr, F, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, is_read, origin_of

_DEFAULTS = {"eps": 1e-5, "momentum": 0.1, "affine": True, "elementwise_affine": True, "bias": True}


def batch_norm_layer(
    t: Translator, x: Value, tensors: dict[str, Stored], eps: float, momentum: float, *key: object, hint: str = ""
) -> Member:
    """`tensors` has the statistics, unless the batch's own are always used, and may have a weight and a bias."""
    tracks = "running_mean" in tensors
    channels = next(iter(tensors.values())).tensor.size if tensors else t.shape(x)[1]
    made = Constructor.of(
        nn.attribute(f"BatchNorm{max(t.rank(x) - 2, 1)}d"),
        _DEFAULTS | {"track_running_stats": True},
        num_features=channels,
        eps=eps,
        momentum=momentum,
        affine="weight" in tensors,
        track_running_stats=tracks,
    )
    counter = {"num_batches_tracked": Stored(Tensor.of(np.int64(0)))} if tracks else {}
    return t.layer("bn", made, tensors | counter, *key, hint=hint)


def layer_norm_layer(
    t: Translator, shape: Sequence[int], tensors: dict[str, Stored], eps: float, *key: object, hint: str = ""
) -> Member:
    affine = {"elementwise_affine": "weight" in tensors, "bias": "bias" in tensors or "weight" not in tensors}
    size = shape[0] if len(shape) == 1 else tuple(shape)
    made = Constructor.of(nn.LayerNorm, _DEFAULTS, normalized_shape=size, eps=eps, **affine)
    return t.layer("norm", made, tensors, *key, hint=hint)


def _affine(t: Translator, scale: Value, bias: Value | None) -> dict[str, Stored] | None:
    """Empty if they are constants that change nothing: ONNX wants both even where the source has neither."""

    def is_constant(value: Value | None, number: int) -> bool:
        array = None if value is None or origin_of(value).role != "constant" else t.known(value)
        return value is None or (array is not None and bool((array == number).all()))

    return {} if is_constant(scale, 1) and is_constant(bias, 0) else t.owned(weight=scale, bias=bias)


@translates("BatchNormalization")
def batch_norm(
    t: Translator,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Expr]:
    if any(map(is_read, t.node.outputs[1:])):
        raise Unsupported("the statistics that it updates are used")
    affine = _affine(t, scale, bias)
    statistics = {} if training_mode else t.owned(running_mean=mean, running_var=variance)
    alike = len({value.dtype for value in (x, scale, mean)}) == 1
    if affine is not None and statistics is not None and 2 <= t.rank(x) <= 5 and alike and epsilon > 0:
        rate = float(f"{1 - momentum:.4g}")  # PyTorch's momentum is the weight of the new batch
        return [t.call(batch_norm_layer(t, x, affine | statistics, epsilon, rate, scale, bias, mean, variance), x)]
    if training_mode:
        return [F.batch_norm(t(x), NONE, NONE, t(scale), t(bias), training=True, eps=epsilon)]
    return [name("batch_norm")(t(x), t(mean), t(variance), t(scale), t(bias), epsilon)]


@translates("InstanceNormalization")
def instance_norm(t: Translator, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Expr:
    affine = _affine(t, scale, bias)
    if affine is None or not 3 <= t.rank(x) <= 5:
        return F.instance_norm(t(x), weight=t(scale), bias=t(bias), eps=epsilon)
    callee, channels = nn.attribute(f"InstanceNorm{t.rank(x) - 2}d"), t.shape(scale)[0]
    made = Constructor.of(
        callee, _DEFAULTS | {"affine": False}, num_features=channels, eps=epsilon, affine=bool(affine)
    )
    return t.layer("norm", made, affine, scale, bias)(t(x))


@translates("GroupNormalization")
def group_norm(t: Translator, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Expr:
    """There is one scale and one bias for each channel since opset 21, and before that for each group."""
    if t.node.version is None:
        repeats = t.size(x, 1) // num_groups
        return F.group_norm(t(x), num_groups, *(t(v).repeat_interleave(repeats) for v in (scale, bias)), epsilon)
    if (tensors := t.owned(weight=scale, bias=bias)) is None:
        return F.group_norm(t(x), num_groups, t(scale), t(bias), epsilon)
    return group_norm_layer(t, num_groups, tensors["weight"].tensor.size, tensors, epsilon, scale, bias)(t(x))


def group_norm_layer(
    t: Translator, groups: int, channels: int, tensors: dict[str, Stored], eps: float, *key: object, hint: str = ""
) -> Member:
    sizes = {"num_groups": groups, "num_channels": channels}
    made = Constructor.of(nn.GroupNorm, _DEFAULTS, **sizes, eps=eps, affine=bool(tensors))
    return t.layer("gn", made, tensors, *key, hint=hint)


@translates("RMSNormalization")
def rms_norm(t: Translator, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Expr:
    first = axis % t.rank(x)
    stored = t.stored(scale) if x.dtype == scale.dtype else None
    if stored is not None and stored.tensor.shape == t.shape(x)[first:]:
        return rms_norm_layer(t, stored, epsilon, scale)(t(x))
    normal = F.rms_norm(t(x), tuple(t.size(x, dim) for dim in range(first, t.rank(x))), eps=epsilon)
    return (normal if x.dtype == scale.dtype else normal.to(t.dtype(scale))) * t(scale)


def rms_norm_layer(t: Translator, weight: Stored, eps: float, *key: object, hint: str = "") -> Member:
    shape = weight.tensor.shape
    made = Constructor.of(nn.RMSNorm, {"eps": None}, normalized_shape=shape if shape[1:] else shape[0], eps=eps)
    return t.layer("rms", made, {"weight": weight}, *key, hint=hint)


@translates("LayerNormalization")
def layer_norm(
    t: Translator, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Expr]:
    axes = tuple(range(axis % t.rank(x), t.rank(x)))
    shape, affine = t.shape(x)[axes[0] :], _affine(t, scale, bias)
    if None not in shape and affine is not None and all(stored.tensor.shape == shape for stored in affine.values()):
        result = t.call(layer_norm_layer(t, [size or 0 for size in shape], affine, epsilon, scale, bias), x)
    else:
        result = F.layer_norm(t(x), tuple(t.size(x, dim) for dim in axes), eps=epsilon) * t(scale)
        result = result if bias is None else result + t(bias)
    variance = t(x).var(dim=axes, correction=0, keepdim=True)
    return [result, t(x).mean(dim=axes, keepdim=True), torch.rsqrt(variance + epsilon)]


@translates("LRN")
def local_response(
    t: Translator, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Expr:
    defaults = {"alpha": 1e-4, "beta": 0.75, "k": 1.0}
    made = Constructor.of(nn.LocalResponseNorm, defaults, size=size, alpha=alpha, beta=beta, k=bias)
    layer = t.layer("lrn", made, {})
    is_half = holds(x) in ("float16", "bfloat16")  # the squares would overflow, and PyTorch has no kernel for them
    # A window of even size reaches further back in PyTorch, and further on in ONNX.
    given = t(x).float() if is_half else t(x)
    y = layer(given) if size % 2 else layer(given.flip(1)).flip(1)
    return y.to(t.dtype(x)) if is_half else y


@translates("LpNormalization")
def lp_normalise(t: Translator, x: Value, *, axis: int = -1, p: int = 2) -> Expr:
    return F.normalize(t(x), p=float(p), dim=axis, eps=1e-30)


@translates("MeanVarianceNormalization")
def standardise(t: Translator, x: Value, *, axes: Sequence[int] = (0, 2, 3)) -> Expr:
    centred = t.let(t(x) - t(x).mean(dim=tuple(axes), keepdim=True), "centred", x)
    return centred / (t(x).std(dim=tuple(axes), correction=0, keepdim=True) + 1e-9)
