"""Activations, and the layers that only rescale values."""

import itertools
from collections.abc import Callable, Sequence

from regraft.core.errors import RegraftError, one_of
from regraft.core.window import Window
from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import Layer
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.activations import ACTIVATIONS
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.normalisation import l2_normalise
from regraft.ops.pooling import average_pool
from regraft.ops.shapes import reshape
from regraft.ops.sizes import product
from regraft.ops.slicing import END, part


def shares(x: Term, axis: int) -> Term:
    return x / (x.op("ReduceSum", [axis]) + 0.0001)


def _stair(x: Term) -> Term:
    half = (x * 0.5).op("Floor")
    return half + (x - 2 * half - 1).op("Relu")


_ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    **{name: ACTIVATIONS[name] for name in ("elu", "mish", "relu", "relu6", "swish", "tanh")},
    "gelu": lambda x: x * 0.5 * ((x * 0.797885 + x * x * x * 0.035677).op("Tanh") + 1),
    "hard_mish": lambda x: x * (x * 0.5 + 1).op("Clip", 0, 1),
    "hardtan": lambda x: x.op("Clip", -1, 1),
    "leaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "lhtan": lambda x: x.op("Clip", 0, 1) * 0.999 + x * 0.001,
    "linear": lambda x: x,
    "loggy": lambda x: (x * 0.5).op("Tanh"),
    "logistic": ACTIVATIONS["sigmoid"],
    "normalize_channels": lambda x: shares(x.op("Relu"), 1),
    "normalize_channels_softmax": lambda x: shares(x.op("Exp"), 1),
    "normalize_channels_softmax_maxval": lambda x: shares((x - x.op("ReduceMax", [1])).op("Exp"), 1),
    "plse": lambda x: where(abs(x) > 4, (x - x.op("Clip", -4, 4)) * 0.01, 0) + (x * 0.125 + 0.5).op("Clip", 0, 1),
    "ramp": lambda x: x.op("Relu") + x * 0.1,
    "relie": lambda x: x.op("LeakyRelu", alpha=0.01),
    "revleaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "selu": lambda x: x.op("Selu", alpha=1.6732, gamma=1.0507),
    "stair": _stair,
}


@darknet_layer("activation")
def activate(g: Builder, layer: Layer, x: Value, default: str = "linear") -> Value:
    name = layer.text("activation", default)
    if name not in _ACTIVATIONS:
        advice = "Darknet itself would use relu: write activation=relu if it was trained so"
        raise RegraftError(f"activation={name} is unknown", advice, one_of(sorted(_ACTIVATIONS)))
    return _ACTIVATIONS[name](Term(g, x)).value


darknet_layer.formulas({"empty": _ACTIVATIONS["linear"], "logistic": _ACTIVATIONS["logistic"]})
darknet_layer.functions({"l2norm": lambda g, x: l2_normalise(g, x, [1], eps=0)})


@darknet_layer("dropout")
def dropout(g: Builder, layer: Layer, x: Value) -> Value:
    return g.op("Dropout", x, g.constant(layer.real("probability", 0.2)))


@darknet_layer("iseg")
def instance_segmentation(g: Builder, layer: Layer, x: Value) -> Value:
    classes = layer.count("classes", 20)
    return g.op("Concat", g.op("Sigmoid", part(g, x, 1, 0, classes)), part(g, x, 1, classes, END), axis=1)


@darknet_layer("softmax")
def softmax(g: Builder, layer: Layer, x: Value) -> Value:
    if layer.integer("spatial"):
        return g.op("Softmax", x, axis=1)
    temperature, groups = layer.real("temperature", 1), layer.count("groups")
    scaled = x if temperature == 1 else g.op("Div", x, temperature)
    if g.shape(x)[2:] == (1, 1) and groups == 1:
        return tree_softmax(g, scaled, layer.tree, 1)
    rows = reshape(g, scaled, [g.size(x, 0), groups, -1])
    return reshape(g, tree_softmax(g, rows, layer.tree, 2), g.sizes(x))


def tree_softmax(g: Builder, x: Value, parents: Sequence[int], axis: int) -> Value:
    """One softmax for each run of classes with one parent. With no `parents`, all are one run."""
    if parents and len(parents) != g.shape(x)[axis]:
        raise RegraftError(f"its tree has {len(parents)} classes, and its input has {g.shape(x)[axis]}")
    sizes = [len(list(run)) for _, run in itertools.groupby(parents)]
    runs = g.ops("Split", len(sizes), x, sizes, axis=axis) if len(sizes) > 1 else [x]
    return g.op("Concat", *(g.op("Softmax", run, axis=axis) for run in runs), axis=axis)


@darknet_layer("normalization")
def local_response(g: Builder, layer: Layer, x: Value) -> Value:
    """Darknet's running sum never adds the channel at size / 2, so every window is short by that one."""
    size, (batch, channels, *plane) = layer.count("size", 5), g.sizes(x)
    if size // 2 > layer.shape.channels:
        raise RegraftError(f"size={size} reaches past its {layer.shape.channels} channels")
    squares = g.op("Mul", x, x)
    window = Window.of((size, 1), before=((size - 1) // 2, 0), after=(size // 2, 0))
    rows = reshape(g, squares, [batch, 1, channels, product(g, plane)])
    means = average_pool(g, rows, window=window, layout=CHANNELS_FIRST, count_padding=True)
    sums = Term(g, reshape(g, means, g.sizes(x))) * size
    if size // 2 < layer.shape.channels:
        sums -= part(g, squares, 1, size // 2, size // 2 + 1)
    norms = sums * layer.real("alpha", 0.0001) + layer.real("kappa", 1)
    return (norms.op("Pow", -layer.real("beta", 0.75)) * x).value
