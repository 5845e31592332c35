"""Activations, by the names that a layer's `activation` may have, and as layers of their own."""

from collections.abc import Callable, Sequence

from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, where
from regraft.ops.activations import ACTIVATIONS, gelu, glu, hard_shrink, soft_shrink
from regraft.ops.operands import axis_of
from regraft.ops.shapes import count_to

_MASKED_SCORE = -1e9


def _hard_swish(x: Term) -> Term:
    return x.op("HardSwish")


def _sparsemax(x: Term) -> Term:
    """The projection onto the simplex. The threshold is the largest of (sum of the k largest - 1) / k."""
    g, count = x.g, x.g.size(x.value, -1)
    ordered = Term(g, g.ops("TopK", 2, x.value, g.ints([count]), axis=-1)[0])
    means = (ordered.op("CumSum", g.constant(-1)) - 1) / (Term(g, count_to(g, count)).like(x) + 1)
    return (x - means.op("ReduceMax", [-1])).op("Relu")


FORMULAS: dict[str, Callable[[Term], Term]] = {
    **ACTIVATIONS,
    "celu": lambda x: x.op("Elu"),
    "exponential": lambda x: x.op("Exp"),
    "gelu": gelu,
    "glu": glu,
    "hard_shrink": hard_shrink,
    "hard_silu": _hard_swish,
    "hard_swish": _hard_swish,
    "hard_tanh": lambda x: x.op("Clip", -1, 1),
    "leaky_relu": lambda x: x.op("LeakyRelu", alpha=0.2),
    "linear": lambda x: x,
    "log_softmax": lambda x: x.op("LogSoftmax", axis=-1),
    "log_softmax_v2": lambda x: x.op("LogSoftmax", axis=-1),
    "silu": ACTIVATIONS["swish"],
    "soft_shrink": soft_shrink,
    "softmax": lambda x: x.op("Softmax", axis=-1),
    "softmax_v2": lambda x: x.op("Softmax", axis=-1),
    "sparse_plus": lambda x: where(x < 1, (x + 1).op("Relu") * (x + 1) * 0.25, x),
    "sparse_sigmoid": lambda x: x.op("HardSigmoid", alpha=0.5, beta=0.5),
    "sparsemax": _sparsemax,
    "squareplus": lambda x: (x + (x * x + 4).op("Sqrt")) * 0.5,
}
keras_layer.formulas({f"activations.{name}": formula for name, formula in FORMULAS.items()})


def hard_sigmoid_slope(layer: LayerCall) -> float:
    return 1 / 6 if layer.version.since(3) else 0.2


@keras_layer("activations.hard_sigmoid")
def hard_sigmoid(g: Builder, layer: LayerCall, x: Value) -> Value:
    return g.op("HardSigmoid", x, alpha=hard_sigmoid_slope(layer), beta=0.5)


@keras_layer("Activation")
def activation(g: Builder, layer: LayerCall, x: Value) -> Value:
    return layer.activate(x)


def _number(layer: LayerCall, key: str, default: float | None) -> float | None:
    """Some versions of Keras 2 write a scalar array as a dict."""
    value = layer.attr(key, default)
    return None if value is None else float(value["value"] if isinstance(value, dict) else value)


def rectify(g: Builder, x: Value, slope: float, highest: float | None, threshold: float) -> Value:
    """Keras's `relu`, with all its arguments."""
    if highest is None and not threshold:
        return g.op("LeakyRelu", x, alpha=slope) if slope else g.op("Relu", x)
    given = Term(g, x)
    y = where(given > threshold, given, 0) if threshold else given
    y = y if highest is None else y.op("Clip", 0, highest)
    return (y - (threshold - given).op("Relu") * slope if slope else y).value


@keras_layer("ReLU")
def relu(g: Builder, layer: LayerCall, x: Value) -> Value:
    slope, threshold = (_number(layer, key, 0) or 0 for key in ("negative_slope", "threshold"))
    return rectify(g, x, slope, _number(layer, "max_value", None), threshold)


@keras_layer("LeakyReLU")
def leaky_relu(g: Builder, layer: LayerCall, x: Value) -> Value:
    return g.op("LeakyRelu", x, alpha=_number(layer, "negative_slope", _number(layer, "alpha", 0.3)))


@keras_layer("ELU")
def elu(g: Builder, layer: LayerCall, x: Value) -> Value:
    return g.op("Elu", x, alpha=_number(layer, "alpha", 1))


@keras_layer("ThresholdedReLU")
def thresholded_relu(g: Builder, layer: LayerCall, x: Value) -> Value:
    return where(Term(g, x) > _number(layer, "theta", 1), x, 0).value


def _per_cell(g: Builder, layer: LayerCall, role: str, x: Value) -> Value:
    """A weight with the shape of one sample, but of size 1 along `shared_axes`."""
    layer.ignore("shared_axes")
    weight = layer.weight(role, (None,) * (g.rank(x) - 1))
    if all(size == 1 for size in g.shape(weight)[:-1]):
        return g.op("Reshape", weight, [-1])
    return weight


@keras_layer("PReLU")
def prelu(g: Builder, layer: LayerCall, x: Value) -> Value:
    return g.op("PRelu", x, _per_cell(g, layer, "alpha", x))


@keras_layer("ParametricSoftplus")
def parametric_softplus(g: Builder, layer: LayerCall, x: Value) -> Value:
    return ((Term(g, x) * _per_cell(g, layer, "betas", x)).op("Softplus") * _per_cell(g, layer, "alphas", x)).value


@keras_layer("SReLU")
def s_shaped_relu(g: Builder, layer: LayerCall, x: Value) -> Value:
    left, left_slope, width, right_slope = (
        Term(g, _per_cell(g, layer, role, x)) for role in ("t_left", "a_left", "t_right", "a_right")
    )
    shifted = Term(g, x) - left
    middle = larger(shifted, 0).op("Min", abs(width))
    return (left + middle - (-shifted).op("Relu") * left_slope + (shifted - abs(width)).op("Relu") * right_slope).value


def masked_softmax(
    g: Builder, x: Value, axes: Sequence[int], mask: Value | None, *, adds: bool, zeroes: bool = False
) -> Value:
    """A masked score is replaced by a very low one, or else the low one is added to it. `zeroes` clears the result."""
    scores = Term(g, x)
    if mask is not None:
        keep = Term(g, mask) if g.dtype(mask).kind == "b" else Term(g, mask).like(scores) > 0.5
        if adds:
            scores = scores + (1 - Term(g, mask).like(scores)) * _MASKED_SCORE
        else:
            scores = where(keep, scores, _MASKED_SCORE)
    if len(axes) == 1:
        y = scores.op("Softmax", axis=axes[0])
    else:  # As Keras rounds it, a wholly masked row gives ones.
        top = scores.op("ReduceMax", list(axes))
        y = (scores - ((scores - top).op("Exp").op("ReduceSum", list(axes)).op("Log") + top)).op("Exp")
    return (where(keep, y, 0) if mask is not None and zeroes else y).value


@keras_layer("Softmax")
def softmax(g: Builder, layer: LayerCall, x: Value) -> Value:
    given, since = layer.attr("axis", -1), layer.version.since
    axes = [axis_of(g, x, axis) for axis in (given if isinstance(given, list | tuple) else [given])]
    mask = layer.mask if layer.mask is not None and since(2, 4) else None
    adds = not layer.attr("robust_masking", mask is not None and since(3, 13))
    return masked_softmax(g, x, axes, mask, adds=adds, zeroes=mask is not None and since(3, 10))
