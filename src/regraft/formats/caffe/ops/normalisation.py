"""Layers that normalise."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.transforms import Scale
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import aligned, require, require_images, reshape
from regraft.formats.caffe.reading.blobs import is_affine_norm
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.normalisation import batch_axes, batch_norm, l2_normalise, scale_and_shift, standardise
from regraft.ops.operands import axis_of

_SEGNET_FIELDS = ("bn_mode", "scale_filler", "shift_filler")
_PSPNET_FIELDS = ("slope_filler", "bias_filler", "frozen", "momentum", "eps")


@caffe_layer("BatchNorm")
def plain_batch_norm(g: Builder, layer: LayerNode, x: Value) -> Value:
    """The first two blobs are running sums, and the third is their divisor. If that is 0, mean and variance are too."""
    p = layer.batch_norm_param
    if is_affine_norm(layer.settings) or layer.is_stored(4):
        return _affine_batch_norm(g, layer, x)
    mean = layer.tensor(0, (g.shape(x)[axis_of(g, x, 1)],))
    variance, divisor = layer.tensor(1, mean.shape), layer.tensor(2, (1,)).numpy()[0]
    if not p.get("use_global_stats", layer.phase == "TEST"):
        return standardise(g, x, batch_axes(g, x), eps=p.eps)[0]
    factor = FLOAT.type(1 / divisor if divisor else 0)
    statistics = [
        g.weight(total.map(lambda chunk: chunk * factor), f"{layer.name}/{index}", "statistic", Scale(float(factor)))
        for index, total in enumerate((mean, variance))
    ]
    ones, zeros = (g.constant(np.full(mean.shape, value, FLOAT)) for value in (1, 0))
    return batch_norm(g, x, ones, zeros, *statistics, eps=p.eps, axis=1, momentum=p.moving_average_fraction)


def _affine_batch_norm(g: Builder, layer: LayerNode, x: Value) -> Value:
    """NVCaffe's: a mean, a variance, an unused number, a scale and a bias. Up to 0.15 the last two came first.

    The phase alone chooses the stored statistics, and `eps` is at least 1e-5.
    """
    p, shape = layer.batch_norm_param, (g.shape(x)[axis_of(g, x, 1)],)
    older = layer.tensor(4).size == 1 and layer.tensor(2).size > 1
    places = (0, 1, 2, 3) if older else (3, 4, 0, 1)
    if not older and (factor := layer.tensor(2, (1,)).numpy()[0]) != 1:
        raise RegraftError(f"its third blob is {factor:g}: NVCaffe would ignore that, and other forks divide by it")
    scale, bias, *statistics = (layer.blob(index, shape) for index in places)
    eps = max(p.eps, 1e-5)
    if layer.phase == "TEST":
        return batch_norm(g, x, scale, bias, *statistics, eps=eps, axis=1, momentum=p.moving_average_fraction)
    return scale_and_shift(g, standardise(g, x, batch_axes(g, x), eps=eps)[0], scale, bias)


@caffe_layer("BN")
def bn(g: Builder, layer: LayerNode, x: Value) -> list[Value]:
    """SegNet's has a scale and a shift. PSPNet's also has a mean and a variance. Their fields tell them apart."""
    p = layer.bn_param
    segnet, pspnet = (any(name in p for name in names) for names in (_SEGNET_FIELDS, _PSPNET_FIELDS))
    if segnet == pspnet:
        raise RegraftError(
            "forks give BN two meanings, and its bn_param does not tell which this is",
            "write `bn_mode: INFERENCE` or `LEARN` for SegNet's (2 blobs), or `frozen: true` for PSPNet's (4 blobs)",
        )
    shape = (1, g.shape(x)[axis_of(g, x, 1)], 1, 1)
    scale, shift, *statistics = (reshape(g, layer.blob(index, shape), [-1]) for index in range(4 if pspnet else 2))
    if pspnet and (p.frozen or layer.phase == "TEST"):
        return [batch_norm(g, x, scale, shift, *statistics, eps=p.eps, axis=1, momentum=p.momentum)]
    eps = p.eps if pspnet else 1e-9
    y, *moments = [x] if p.bn_mode == "INFERENCE" else standardise(g, x, batch_axes(g, x), eps=eps)
    return [scale_and_shift(g, y, scale, shift), *moments]


@caffe_layer("LRN")
def lrn(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.lrn_param
    require_images(g, x)
    require(p.local_size % 2, "local_size must be odd")
    if p.norm_region == "ACROSS_CHANNELS":
        return g.op("LRN", x, size=p.local_size, alpha=p.alpha, beta=p.beta, bias=p.k)
    window = {"kernel_shape": [p.local_size] * 2, "pads": [p.local_size // 2] * 4}
    energy = g.op("AveragePool", g.op("Mul", x, x), count_include_pad=1, **window)
    base = g.op("Add", g.op("Mul", energy, p.alpha), 1.0)  # within a channel, Caffe ignores k
    return g.op("Mul", x, g.op("Pow", base, np.array(-p.beta, FLOAT)))


@caffe_layer("MVN")
def mvn(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.mvn_param
    require(g.rank(x) <= 4, "its bottom can have at most 4 axes")
    x = reshape(g, x, [*g.sizes(x), *[1] * (4 - g.rank(x))])  # the top always has 4
    axes = [1, 2, 3] if p.across_channels else [2, 3]
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes))
    if not p.normalize_variance:
        return centred
    deviation = g.op("Sqrt", g.op("ReduceMean", g.op("Mul", centred, centred), axes))
    return g.op("Div", centred, g.op("Add", deviation, p.eps))  # eps is added outside the root


@caffe_layer("Normalize")
def normalize(g: Builder, layer: LayerNode, x: Value) -> Value:
    """SSD's: divide by the L2 norm of each sample or of each position, then scale."""
    p = layer.norm_param
    channels, *space = g.shape(x)[axis_of(g, x, 1) :]
    if "norm_param" not in layer.settings and not layer.is_stored(0) and any(size != 1 for size in space):
        raise RegraftError(
            "forks do not agree on the axes of a Normalize that has no settings and no weights",
            "write `norm_param { across_spatial: true }` for whole samples, or `false` for each position",
        )
    y = l2_normalise(g, x, list(range(1, g.rank(x))) if p.across_spatial else [1], eps=p.eps)
    return g.op("Mul", y, aligned(g, layer.blob(0, () if p.channel_shared else (channels,)), x, 1))
