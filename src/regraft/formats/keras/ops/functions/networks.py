"""Activations, normalisations, attention, losses and random numbers, as functions."""

import functools
from collections.abc import Callable

from regraft.formats.keras.ops.activations import FORMULAS, rectify
from regraft.formats.keras.ops.functions.arguments import (
    alike,
    axes_of,
    chosen,
    flat,
    floating,
    layout_of,
    operand,
    shape_of,
    tensor,
)
from regraft.formats.keras.ops.functions.graph_ops import graph_op
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json
from regraft.formats.keras.reading.values import EPSILON, dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops import activations, sampling
from regraft.ops.checks import in_range
from regraft.ops.dense import add_bias
from regraft.ops.indexing import hot
from regraft.ops.losses import sigmoid_cross_entropy
from regraft.ops.matrices import grid
from regraft.ops.normalisation import standardise
from regraft.ops.shapes import move_axis, repeat, reshape, unsqueeze

_MASKED_SCORE = -0.7 * 3.38953e38


def _activation(formula: Callable[..., Term]) -> Function:
    return lambda g, x, **settings: formula(floating(g, x), **settings)


def _over_axes(op: str, x: Term, axis: Json = -1) -> Term:
    """A softmax or its logarithm, over one axis or several."""
    axes = axes_of(x.g, x.value, axis)
    if len(axes) == 1:
        return x.op(op, axis=axes[0])
    shifted = x - x.op("ReduceMax", axes)
    y = shifted - shifted.op("Exp").op("ReduceSum", axes).op("Log")
    return y.op("Exp") if op == "Softmax" else y


def _sparsemax(x: Term, axis: int = -1) -> Term:
    g = x.g
    return Term(g, move_axis(g, FORMULAS["sparsemax"](Term(g, move_axis(g, x.value, axis, -1))).value, -1, axis))


_SOFTMAXES = {op: functools.partial(_over_axes, op) for op in ("Softmax", "LogSoftmax")}
_TENSORFLOW: dict[str, Callable[..., Term]] = {
    **{f"nn.{name}": FORMULAS[name] for name in ("elu", "selu", "softplus", "softsign")},
    **{f"math.{name}": FORMULAS[name] for name in ("log_sigmoid", "sigmoid", "softplus", "tanh")},
    "nn.crelu": lambda x, axis=-1: x.op("Concat", -x, axis=axis).op("Relu"),
    "nn.gelu": activations.gelu,
    "nn.leaky_relu": lambda x, alpha=0.2: x.op("LeakyRelu", alpha=float(alpha)),
    "nn.log_softmax": _SOFTMAXES["LogSoftmax"],
    "nn.silu nn.swish": lambda x, beta=1: x * (x if beta == 1 else x * beta).op("Sigmoid"),
    "nn.softmax": _SOFTMAXES["Softmax"],
}
_PLAIN = "hard_silu hard_tanh log_sigmoid selu sigmoid silu softplus softsign sparse_plus sparse_sigmoid tanh_shrink"
_KERAS: dict[str, Callable[..., Term]] = {
    **{name.title().replace("_", ""): FORMULAS[name] for name in _PLAIN.split()},
    **_SOFTMAXES,
    "Celu": lambda x, alpha=1: (x / alpha).op("Elu") * alpha,
    "Elu": lambda x, alpha=1: x.op("Elu", alpha=float(alpha)),
    "Gelu": functools.partial(activations.gelu, approximate=True),
    "Glu": activations.glu,
    "HardShrink": activations.hard_shrink,
    "HardSigmoid": lambda x: x.op("HardSigmoid", alpha=1 / 6, beta=0.5),
    "LeakyRelu": lambda x, negative_slope=0.2: x.op("LeakyRelu", alpha=float(negative_slope)),
    "Mish keras.activations.Mish": FORMULAS["mish"],
    "SoftShrink": activations.soft_shrink,
    "Sparsemax": _sparsemax,
    "Squareplus": lambda x, b=4: (x + (x * x + b).op("Sqrt")) * 0.5,
    "Threshold": lambda x, threshold, default_value: where(x > threshold, x, default_value),
}
tf_functions({name: _activation(formula) for name, formula in _TENSORFLOW.items()})
keras_ops({name: _activation(formula) for name, formula in _KERAS.items()})


@tf_function("nn.relu")
@keras_op("Relu", "ReLU", "keras.activations.ReLU")
def relu(
    g: Builder, x: Value, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Value:
    return rectify(g, x, float(negative_slope), max_value, threshold)


@tf_function("nn.relu6")
@keras_op("Relu6")
def relu6(g: Builder, x: Value) -> Value:
    return activations.activate(g, x, "relu6")


def _affine(y: Term, scale: Json, shift: Json, spread: Callable[[Value], Value]) -> Term:
    g, dtype = y.g, y.g.dtype(y.value)
    y = y if scale is None else y * spread(tensor(g, scale, dtype))
    return y if shift is None else y + spread(tensor(g, shift, dtype))


def _batch_norm(g: Builder, x: Value, *weights: Json, epsilon: float, spread: Callable[[Value], Value]) -> Term:
    mean, variance = (Term(g, spread(tensor(g, weight, g.dtype(x)))) for weight in weights[:2])
    return _affine((Term(g, x) - mean) / (variance + epsilon).op("Sqrt"), weights[3], weights[2], spread)


@tf_function("nn.batch_normalization")
def batch_norm(
    g: Builder, x: Value, mean: Json, variance: Json, variance_epsilon: float, offset: Json = None, scale: Json = None
) -> Term:
    return _batch_norm(g, x, mean, variance, offset, scale, epsilon=variance_epsilon, spread=lambda weight: weight)


def _spread_over(g: Builder, x: Value, axes: list[int], weight: Value) -> Value:
    """A weight with a value for each place along `axes`, lined up with `x`."""
    others = [axis for axis in range(g.rank(x)) if axis not in axes]
    return unsqueeze(g, weight, others) if g.rank(weight) == len(axes) else weight


@keras_op("BatchNorm")
def keras_batch_norm(
    g: Builder,
    x: Value,
    mean: Json,
    variance: Json,
    offset: Json = None,
    scale: Json = None,
    *,
    axis: int,
    epsilon: float = 1e-3,
) -> Term:
    spread = functools.partial(_spread_over, g, x, axes_of(g, x, axis))
    return _batch_norm(g, x, mean, variance, offset, scale, epsilon=epsilon, spread=spread)


@keras_op("LayerNorm")
def layer_norm(
    g: Builder,
    x: Value,
    gamma: Json = None,
    beta: Json = None,
    axis: Json = -1,
    epsilon: Json = None,
    rms_scaling: bool = False,
) -> Term:
    axes, eps = sorted(axes_of(g, x, axis)), EPSILON if epsilon is None else epsilon
    y, _, variance = (Term(g, part) for part in standardise(g, x, axes, eps=eps))
    y = Term(g, x) / (variance + eps).op("Sqrt") if rms_scaling else y
    return _affine(y, gamma, None if rms_scaling else beta, functools.partial(_spread_over, g, x, axes))


@keras_op("RMSNorm")
def rms_norm(g: Builder, x: Value, scale: Json = None, axis: Json = -1, epsilon: Json = None) -> Term:
    power = (Term(g, x) * x).op("ReduceMean", axes_of(g, x, axis))
    return _affine(
        Term(g, x) / (power + (EPSILON if epsilon is None else epsilon)).op("Sqrt"), scale, None, lambda weight: weight
    )


@keras_op("DotProductAttention")
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    bias: Json = None,
    mask: Json = None,
    scale: Json = None,
    is_causal: bool = False,
    flash_attention: Json = None,
    attn_logits_soft_cap: Json = None,
) -> Value:
    """Of (batch, steps, heads, channels). Several heads of the query may share one of the key."""
    chosen("attn_logits_soft_cap", attn_logits_soft_cap, None)
    heads, shared = g.shape(query)[2] or 1, g.shape(key)[2] or 1
    if heads > shared > 1:
        key, value = (repeat(g, x, heads // shared, 2) for x in (key, value))
    scores = Term(g, g.transpose(query, [0, 2, 1, 3])) @ g.transpose(key, [0, 2, 3, 1])
    scores = scores / operand(g, g.size(key, 3)).like(scores).op("Sqrt") if scale is None else scores * scale
    scores = scores if bias is None else scores + operand(g, bias).like(scores)
    scores = scores if mask is None else where(operand(g, mask, bool), scores, _MASKED_SCORE)
    if is_causal:
        row, column = grid(g, g.size(query, 1), g.size(key, 1))
        scores = where(column <= row, scores, _MASKED_SCORE)
    return g.transpose((scores.op("Softmax", axis=-1) @ g.transpose(value, [0, 2, 1, 3])).value, [0, 2, 1, 3])


def _log_probabilities(g: Builder, output: Value, from_logits: bool, axis: int) -> Term:
    y = Term(g, output)
    if from_logits:
        return y.op("LogSoftmax", axis=axis)
    return (y / y.op("ReduceSum", [axis])).op("Clip", EPSILON, 1 - EPSILON).op("Log")


@keras_op("CategoricalCrossentropy")
def cross_entropy(g: Builder, target: Json, output: Value, from_logits: bool = False, axis: int = -1) -> Term:
    terms = _log_probabilities(g, output, from_logits, axis) * tensor(g, target, g.dtype(output))
    return -terms.op("ReduceSum", [axis], keepdims=0)


@keras_op("SparseCategoricalCrossentropy")
def sparse_cross_entropy(g: Builder, target: Json, output: Value, from_logits: bool = False, axis: int = -1) -> Term:
    output = move_axis(g, output, axis, -1)
    *rows, classes = g.sizes(output)
    labels = in_range(g, reshape(g, flat(g, tensor(g, target, "int64")), rows), classes, "a label")
    logits = output if from_logits else Term(g, output).op("Clip", EPSILON, 1 - EPSILON).op("Log").value
    terms = where(Term(g, hot(g, labels, classes)), g.op("LogSoftmax", logits, axis=-1), 0)
    return -terms.op("ReduceSum", [-1], keepdims=0)


@keras_op("BinaryCrossentropy")
def binary_cross_entropy(g: Builder, target: Json, output: Value, from_logits: bool = False) -> Term:
    wanted = operand(g, target, g.dtype(output))
    if from_logits:
        return Term(g, sigmoid_cross_entropy(g, output, wanted.value))
    y = Term(g, output).op("Clip", EPSILON, 1 - EPSILON)
    return -(wanted * y.op("Log") + (1 - wanted) * (1 - y).op("Log"))


@tf_function("nn.softmax_cross_entropy_with_logits", "compat.v1.nn.softmax_cross_entropy_with_logits_v2")
def cross_entropy_of_logits(g: Builder, labels: Json, logits: Value, axis: int = -1) -> Term:
    return cross_entropy(g, labels, logits, True, axis)


def _normal(op: str, g: Builder, shape: Json, mean: Json = 0, stddev: Json = 1, dtype: Json = "float32") -> Term:
    own = dtype_of(dtype)
    return operand(g, stddev, own) * graph_op(g, op, shape_of(g, shape), dtype=own)[0] + tensor(g, mean, own)


@tf_function("random.uniform")
def uniform(g: Builder, shape: Json, minval: Json = 0, maxval: Json = 1, dtype: Json = "float32") -> Term:
    own = dtype_of(dtype)
    low, high = operand(g, minval, own), operand(g, maxval, own)
    if own.kind == "i":
        return Term(g, graph_op(g, "RandomUniformInt", shape_of(g, shape), low, high)[0])
    return low + (high - low) * sampling.uniform(g, shape_of(g, shape), own)


@tf_function("nn.dropout")
def dropout(g: Builder, x: Value, rate: float, noise_shape: Json = None) -> Term:
    """As a function it is random also at inference."""
    shape = g.op("Shape", x) if noise_shape is None else shape_of(g, noise_shape)
    return where(Term(g, sampling.uniform(g, shape, g.dtype(x))) >= rate, Term(g, x) / (1 - rate), 0)


def _fake_quantise(op: str) -> Function:
    return lambda g, x, min, max, **attributes: graph_op(g, op, *alike(g, x, min, max), **attributes)


tf_functions(
    {
        "nn.bias_add": lambda g, x, bias, data_format=None: add_bias(
            g, *alike(g, x, bias), layout=layout_of(data_format)
        ),
        "nn.local_response_normalization": lambda g, x, **attributes: graph_op(g, "LRN", x, **attributes),
        "nn.sigmoid_cross_entropy_with_logits": lambda g, labels, logits: binary_cross_entropy(g, labels, logits, True),
        "nn.sparse_softmax_cross_entropy_with_logits": lambda g, labels, logits: sparse_cross_entropy(
            g, labels, logits, True
        ),
        "quantization.fake_quant_with_min_max_args": lambda g, x, **attributes: graph_op(
            g, "FakeQuantWithMinMaxArgs", x, **attributes
        ),
        "quantization.fake_quant_with_min_max_vars": _fake_quantise("FakeQuantWithMinMaxVars"),
        "quantization.fake_quant_with_min_max_vars_per_channel": _fake_quantise("FakeQuantWithMinMaxVarsPerChannel"),
        "random.normal": functools.partial(_normal, "RandomStandardNormal"),
        "random.truncated_normal": functools.partial(_normal, "TruncatedNormal"),
    }
)
