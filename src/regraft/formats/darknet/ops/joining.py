"""Layers that join the results of earlier ones."""

import operator

from regraft.core.errors import RegraftError
from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import Image, Layer
from regraft.formats.darknet.ops.activations import activate, shares
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain
from regraft.ops.checks import same_shape
from regraft.ops.elementwise import fold
from regraft.ops.joining import unstack
from regraft.ops.padding import pad_space
from regraft.ops.shapes import full_like, reshape, unsqueeze
from regraft.ops.sizes import product
from regraft.ops.slicing import part


@darknet_layer("route")
def route(g: Builder, layer: Layer, *xs: Value) -> Value:
    groups, index = layer.count("groups"), layer.integer("group_id", least=0)
    if index >= groups or any(source.channels % groups for source in layer.sources):
        raise RegraftError(f"its inputs do not have a group {index} of {groups} equal ones")
    if groups > 1:
        widths = (source.channels // groups for source in layer.sources)
        xs = tuple(part(g, x, 1, index * width, (index + 1) * width) for x, width in zip(xs, widths, strict=True))
    return g.op("Concat", *xs, axis=1)


@darknet_layer("shortcut")
def shortcut(g: Builder, layer: Layer, x: Value, *others: Value) -> Value:
    sources = list(zip(others, layer.sources[1:], strict=True))
    terms = [Term(g, x), *(Term(g, _fitted(g, other, source, x, layer.shape)) for other, source in sources)]
    if (alpha := layer.real("alpha", 1)) != 1:  # it scales only the cells that something is added to
        touched = _fitted(g, full_like(g, others[0], 1), layer.sources[1], x, layer.shape)
        terms[0] *= Term(g, touched) * (alpha - 1) + 1
    if (beta := layer.real("beta", 1)) != 1:
        terms[1] *= beta
    if layer.weights:
        terms = [each * factor for each, factor in zip(terms, _factors(g, layer), strict=True)]
    return activate(g, layer, fold(g, "add", map(plain, terms)))


def _fitted(g: Builder, x: Value, source: Image, like: Value, target: Image) -> Value:
    """`x` in the shape of `like`: a larger one is sampled with a stride, and a smaller one spread among zeros."""
    if source.channels > target.channels:
        x = part(g, x, 1, 0, target.channels)
    old, new = g.shape(x)[3], g.shape(like)[3]
    old, new = (old, new) if old and new else (source.width, target.width)
    if old >= 2 * new or (source[1:] != target[1:] and old >= new):
        stops = [product(g, [size, old // new]) for size in g.sizes(like)[2:]]
        x = g.op("Slice", x, [0, 0], g.ints(stops), [2, 3], [old // new] * 2)
    elif source[1:] != target[1:]:
        step, (batch, channels, *plane) = new // old, g.sizes(x)
        spread = pad_space(g, unsqueeze(g, x, [3, 5]), [0, 0, 0], [step - 1, 0, step - 1], first=3)
        x = reshape(g, spread, [batch, channels, *(product(g, [size, step]) for size in plane)])
        x = pad_space(g, x, [0, 0], [compute(g, operator.sub, g.size(like, axis), g.size(x, axis)) for axis in (2, 3)])
    x = pad_space(g, x, [0], [max(target.channels - source.channels, 0)], first=1)
    same_shape(g, x, like)
    return x


def _factors(g: Builder, layer: Layer) -> list[Value]:
    """As Darknet normalises them when it loads a network to run it."""
    weights = Term(g, unsqueeze(g, layer.weights["weights"], [2, 3]))
    match layer.text("weights_normalization", "none"):
        case "relu" | "avg_relu":
            weights = shares(larger(weights, 0.001), 0)
        case "softmax":
            weights = shares((weights - weights.op("ReduceMax", [0])).op("Exp"), 0)
        case other if other != "none":
            raise RegraftError(f"weights_normalization={other} is unknown")
    return unstack(g, weights.value, len(layer.inputs), axis=0)


@darknet_layer("scale_channels")
def scale_channels(g: Builder, layer: Layer, scales: Value, x: Value) -> Value:
    _, channels, *plane = g.shape(x)
    g.declare(scales, (None, 1, *plane) if layer.integer("scale_wh") else (None, channels, 1, 1))
    return activate(g, layer, g.op("Mul", scales, x))


@darknet_layer("sam")
def spatial_attention(g: Builder, layer: Layer, scales: Value, x: Value) -> Value:
    same_shape(g, scales, x)
    return activate(g, layer, g.op("Mul", scales, x))
