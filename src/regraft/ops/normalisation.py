"""Batch, local response and L2 normalisation. `axis` is that of the channels."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger
from regraft.ops.operands import ranked
from regraft.ops.reductions import total
from regraft.ops.shapes import full, move_axis, reshape, unsqueeze
from regraft.ops.sizes import product


def per_channel(g: Builder, vector: Value, x: Value) -> Term:
    """`vector`, lined up with the second axis of `x`."""
    return Term(g, unsqueeze(g, vector, range(1, g.rank(x) - 1)))


def batch_axes(g: Builder, x: Value) -> list[int]:
    """All but the second."""
    return [0, *range(2, g.rank(x))]


def scale_and_shift(g: Builder, x: Value, scale: Value, shift: Value) -> Value:
    return (Term(g, x) * per_channel(g, scale, x) + per_channel(g, shift, x)).value


def _channels_back(g: Builder, y: Value, axis: int) -> Value:
    return g.channels_last(y) if axis in (-1, g.rank(y) - 1) else move_axis(g, y, 1, axis)


def batch_norm(g: Builder, x: Value, *weights: Value, eps: float, axis: int, momentum: float | None = None) -> Value:
    """`weights` are the scale, the shift, the mean and the variance."""
    y = g.op("BatchNormalization", move_axis(g, x, axis, 1), *weights, epsilon=eps, momentum=momentum)
    return _channels_back(g, y, axis)


def training_batch_norm(g: Builder, x: Value, scale: Value, shift: Value, *, eps: float, axis: int) -> list[Value]:
    """With the batch's own statistics. It gives the result, the mean, the unbiased variance, and the one it used."""
    x, dtype = move_axis(g, x, axis, 1), g.dtype(scale)
    wide, axes = Term(g, g.cast(x, dtype)), batch_axes(g, x)
    mean = wide.op("ReduceMean", axes, keepdims=0)
    centred = wide - per_channel(g, mean.value, x)
    variance = (centred * centred).op("ReduceMean", axes, keepdims=0)
    batch, _, *space = g.shape(x)
    if batch == 1 and None not in space and axis == 1:  # how Keras writes LayerNormalization
        normal = wide.op("LayerNormalization", full(g, g.sizes(x)[2:], 1, dtype), axis=2, epsilon=eps)
    else:
        normal = centred / per_channel(g, (variance + eps).op("Sqrt").value, x)
    y = g.cast(scale_and_shift(g, normal.value, scale, shift), g.dtype(x))
    count = Term(g, g.ints([product(g, [g.size(x, other) for other in axes])])).like(wide)
    unbiased = variance * (count / larger(count - 1, 1))
    return [_channels_back(g, y, axis), mean.value, unbiased.value, variance.value]


def standardise(g: Builder, x: Value, axes: Sequence[int], *, eps: float) -> list[Value]:
    """The result, and the mean and the variance over `axes`, which keep the rank."""
    mean = g.op("ReduceMean", x, axes)
    centred = Term(g, x) - mean
    variance = (centred * centred).op("ReduceMean", axes)
    return [(centred / (variance + eps).op("Sqrt")).value, mean, variance.value]


def l2_normalise(g: Builder, x: Value, axes: Sequence[int], *, eps: float) -> Value:
    """`eps` is added to the sum of squares."""
    squares = (Term(g, x) * x).op("ReduceSum", axes)
    return (Term(g, x) / (squares + eps).op("Sqrt")).value


def unit_length(g: Builder, x: Value, axes: Sequence[int], least_square: float) -> Value:
    """As `l2_normalise`, but the sum of squares is raised to `least_square` if it is less."""
    squares = total(g, g.op("Mul", x, x), axes, keep=True)
    return (Term(g, x) / larger(Term(g, squares), least_square).op("Sqrt")).value


def group_norm(g: Builder, x: Value, groups: int, *weights: Value, eps: float) -> Value:
    """Of a channels-first `x`. `weights` are a scale and a shift for each group, or none."""
    batch, channels, *space = g.sizes(x)
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise RegraftError(f"its {channels} channels do not make {groups} groups")
    cells = product(g, [channels, *space])
    grouped = reshape(g, x, [batch, groups, cells // groups if isinstance(cells, int) else -1])
    scale, shift = weights or (g.constant(np.full(groups, value, g.dtype(x))) for value in (1, 0))
    return reshape(g, g.op("InstanceNormalization", grouped, scale, shift, epsilon=eps), g.sizes(x))


def local_response_norm(g: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    """Of images with their channels last. `alpha` multiplies the window's sum, and in ONNX its mean."""
    x, size = g.channels_first(ranked(g, x, 4)), 2 * radius + 1
    return g.channels_last(g.op("LRN", x, size=size, bias=bias, alpha=alpha * size, beta=beta))
