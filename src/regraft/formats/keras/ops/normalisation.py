"""Batch, layer, group, RMS and unit normalisation."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.normalisation import batch_norm, group_norm, scale_and_shift, standardise, unit_length
from regraft.ops.operands import axis_of
from regraft.ops.reductions import moments
from regraft.ops.shapes import move_axis, reshape
from regraft.ops.sizes import known_size

keras_layer.ignore("center|scale", "BatchNormalization", "LayerNormalization", "GroupNormalization")  # see the weights
keras_layer.ignore(r"renorm\w*|synchronized|fused|virtual_batch_size|adjustment", "BatchNormalization")


def _axes(g: Builder, layer: LayerCall, x: Value) -> list[int]:
    given = layer.attr("axis")
    return sorted(axis_of(g, x, axis) for axis in (given if isinstance(given, list | tuple) else [given]))


def _along(g: Builder, layer: LayerCall, role: str, x: Value, axes: Sequence[int]) -> Term:
    """A weight for these axes of `x`, in a shape that broadcasts. It may be stored with axes of size 1 between."""
    weight = layer.weight(role)
    stored, wanted = [size for size in g.shape(weight) if size != 1], [g.shape(x)[axis] for axis in axes]
    sizes = wanted if None not in wanted else list(g.shape(weight))
    if len(sizes) != len(axes) or stored != [size for size in sizes if size != 1]:
        layer.weight(role, tuple(wanted))
    own = dict(zip(axes, sizes, strict=True))
    return Term(g, reshape(g, weight, [own.get(axis) or 1 for axis in range(axes[0], g.rank(x))]))


def _affine(g: Builder, layer: LayerCall, y: Term, x: Value, axes: Sequence[int]) -> Value:
    y = y * _along(g, layer, "gamma", x, axes) if layer.has("gamma") else y
    return (y + _along(g, layer, "beta", x, axes) if layer.has("beta") else y).value


def _uses_the_batch(layer: LayerCall) -> bool:
    """Since TensorFlow 2, a frozen layer keeps to its stored statistics."""
    if not layer.training:
        return bool(layer.attr("mode", 0) == 2)
    return bool(layer.attr("trainable", True)) or not layer.version.since(2, 4, tensorflow=(2,))


@keras_layer("BatchNormalization")
def batch_normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    x, axes = layer.cast(x), _axes(g, layer, x)
    eps, momentum = float(layer.attr("epsilon")), layer.attr("momentum", 0.99)
    if layer.choice("mode", 0, 1, 2) == 1:  # Keras 1, by sample
        mean, variance = (Term(g, y) for y in moments(g, x, [-1], keep=True))
        spread = (variance + eps if layer.version.since(1, 0, 5) else variance).op("Sqrt")
        return _affine(g, layer, (Term(g, x) - mean) / (spread + eps), x, [g.rank(x) - 1])
    holds_deviation = not layer.version.since(1, 0, 6)  # later, `running_std` is a variance
    if _uses_the_batch(layer):
        if layer.mask is not None or layer.attr("renorm", False) or layer.attr("virtual_batch_size", None):
            raise RegraftError("with training=True, a mask, renorm or virtual batches are not supported")
        others = [axis for axis in range(g.rank(x)) if axis not in axes]
        mean, variance = (Term(g, y) for y in moments(g, x, others, keep=True))
        return _affine(g, layer, (Term(g, x) - mean) / ((variance + eps).op("Sqrt") + eps * holds_deviation), x, axes)
    if len(axes) > 1 or holds_deviation or axes == [0]:
        mean, variance = (_along(g, layer, role, x, axes) for role in ("moving_mean", "moving_variance"))
        spread = variance + eps if holds_deviation else (variance + eps).op("Sqrt")
        return _affine(g, layer, (Term(g, x) - mean) / spread, x, axes)
    statistics = [layer.weight(role, (g.shape(x)[axes[0]],)) for role in ("moving_mean", "moving_variance")]
    scale, shift = _scale_and_shift(g, layer, g.shape(statistics[0]))
    return batch_norm(g, x, scale, shift, *statistics, eps=eps, axis=axes[0], momentum=momentum)


def _scale_and_shift(g: Builder, layer: LayerCall, shape: Sequence[int | None]) -> list[Value]:
    """Constants stand for those that it does not have."""
    sizes = tuple(size or 0 for size in shape)
    return [
        layer.weight(role, sizes) if layer.has(role) else g.constant(np.full(sizes, neutral, layer.dtype))
        for role, neutral in (("gamma", 1), ("beta", 0))
    ]


@keras_layer("LayerNormalization")
def layer_normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    x, axes, eps = layer.cast(x), _axes(g, layer, x), float(layer.attr("epsilon"))
    if layer.attr("rms_scaling", False):  # Despite the name, it divides by the standard deviation.
        variance = Term(g, moments(g, x, axes, keep=True)[1])
        return _affine(g, layer, Term(g, x) / (variance + eps).op("Sqrt"), x, axes)
    sizes = g.shape(x)[axes[0] :]
    if len(sizes) > len(axes) or None in sizes:
        return _affine(g, layer, Term(g, standardise(g, x, axes, eps=eps)[0]), x, axes)
    scale, shift = _scale_and_shift(g, layer, sizes)
    return g.op("LayerNormalization", x, scale, shift if layer.has("beta") else None, axis=-len(axes), epsilon=eps)


@keras_layer("RMSNormalization")
def rms_normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    axes = _axes(g, layer, x)
    root = ((Term(g, x) * x).op("ReduceMean", axes) + float(layer.attr("epsilon"))).op("Sqrt")
    return (Term(g, x) / root * _along(g, layer, "scale", x, axes)).value


@keras_layer("UnitNormalization")
def unit_normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    return unit_length(g, layer.cast(x), _axes(g, layer, x), 1e-24 if layer.version.since(3, 6) else 1e-12)


@keras_layer("GroupNormalization")
def group_normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    if layer.mask is not None and layer.version.since(2, 14) and not layer.version.since(3):
        raise RegraftError("statistics under a mask are not supported")
    (axis,), groups = _axes(g, layer, x), layer.attr("groups")
    is_last = axis == g.rank(x) - 1
    first = g.channels_first(x) if is_last else move_axis(g, x, axis, 1)
    channels = known_size(g.shape(first)[1], "the number of channels")
    normal = group_norm(g, first, channels if groups == -1 else groups, eps=float(layer.attr("epsilon")))
    y = scale_and_shift(g, normal, *_scale_and_shift(g, layer, (channels,)))
    return g.channels_last(y) if is_last else move_axis(g, y, 1, axis)
