"""Modules that work on each value alone, and softmaxes."""

from collections.abc import Callable
from functools import partial

from regraft.core.errors import RegraftError
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.activations import ACTIVATIONS, glu, hard_shrink, soft_shrink
from regraft.ops.normalisation import per_channel
from regraft.ops.shapes import flatten, reshape


def _threshold(x: Term, m: Module) -> Term:
    threshold, value = m.attr("threshold", 0), m.attr("val", 0)
    return x.op("Relu") if threshold == value == 0 else where(x <= threshold, value, x)


def _softplus(x: Term, m: Module) -> Term:
    beta = m.attr("beta", 1)
    return x.op("Softplus") if beta == 1 else (x * beta).op("Softplus") / beta


def _dropout(x: Term, m: Module) -> Term:
    """Only Dropout's second version scales while it trains. The others scale when they are evaluated."""
    if m.attr("stochastic_inference", False):
        raise RegraftError("it is random even when it is evaluated")
    return x.op("Dropout", m.g.constant(float(m.attr("p")))) if m.attr("v2", False) else x * (1 - m.attr("p"))


_FORMULAS: dict[str, Callable[[Term, Module], Term]] = {
    "cudnn.ClippedReLU": lambda x, m: x.op("Clip", 0, m.attr("ceiling")),
    "nn.Abs": lambda x, m: abs(x),
    "nn.AddConstant": lambda x, m: x + (m.optional("constant_scalar") or m.attr("constant_scalar")),
    "nn.Clamp nn.HardTanh": lambda x, m: x.op("Clip", m.attr("min_val", -1), m.attr("max_val", 1)),
    "nn.Contiguous nn.GradientReversal nn.ZeroGrad w2nn.GradWeight": lambda x, m: x,
    "nn.Dropout nn.SpatialDropout nn.VolumetricDropout": _dropout,
    "nn.ELU": lambda x, m: x.op("Elu", alpha=m.attr("alpha")),
    "nn.Exp": lambda x, m: x.op("Exp"),
    "nn.GatedLinearUnit": lambda x, m: glu(x, m.axis(x.value, "dim") if "dim" in m.fields else -1),
    "nn.HardShrink": lambda x, m: hard_shrink(x, m.attr("lambda")),
    "nn.Log": lambda x, m: x.op("Log"),
    "nn.LogSigmoid": lambda x, m: ACTIVATIONS["log_sigmoid"](x),
    "nn.MulConstant": lambda x, m: x * m.attr("constant_scalar"),
    "nn.Power": lambda x, m: x.op("Pow", m.g.constant(m.attr("pow"), m.g.dtype(x.value))),
    "nn.ReLU nn.Threshold": _threshold,
    "nn.ReLU6": lambda x, m: x.op("Clip", 0, 6),
    "nn.RReLU": lambda x, m: x.op("LeakyRelu", alpha=(m.attr("lower") + m.attr("upper")) / 2),
    "nn.Sigmoid": lambda x, m: x.op("Sigmoid"),
    "nn.SoftPlus": _softplus,
    "nn.SoftShrink": lambda x, m: soft_shrink(x, m.attr("lambda")),
    "nn.SoftSign": lambda x, m: x.op("Softsign"),
    "nn.Sqrt": lambda x, m: x.op("Sqrt"),
    "nn.Square": lambda x, m: x * x,
    "nn.Tanh": lambda x, m: x.op("Tanh"),
    "nn.TanhShrink": lambda x, m: ACTIVATIONS["tanh_shrink"](x),
    "nn.WhiteNoise": lambda x, m: x + m.attr("mean"),
    "w2nn.InplaceClip01": lambda x, m: x.op("Clip", 0, 1),
}


def _by_formula(formula: Callable[[Term, Module], Term], g: Builder, m: Module, x: Value) -> Value:
    return formula(Term(g, x), m).value


for _kinds, _formula in _FORMULAS.items():
    torch7_layer(*_kinds.split())(partial(_by_formula, _formula))


@torch7_layer("nn.LeakyReLU", "w2nn.LeakyReLU")
def leaky_relu(g: Builder, m: Module, x: Value) -> Value:
    """waifu2x once gave its own module nn's name."""
    return g.op("LeakyRelu", x, alpha=m.attr("negval" if "negval" in m.fields else "negative_scale"))


@torch7_layer("nn.PReLU")
def prelu(g: Builder, m: Module, x: Value) -> Value:
    if not m.attr("nOutputPlane", 0) or g.rank(x) == 1:
        return g.op("PRelu", x, m.weight())
    return g.op("PRelu", x, per_channel(g, g.declare(m.weight(), g.shape(x)[1:2]), x).value)


@torch7_layer("nn.CReLU")
def concatenated_relu(g: Builder, m: Module, x: Value) -> Value:
    return g.op("Relu", g.op("Concat", x, g.op("Neg", x), axis=int(g.rank(x) == m.attr("nInputDims") + 1)))


@torch7_layer("nn.LogSoftMax", "nn.SoftMax", "nn.SoftMin", "nn.SpatialLogSoftMax", "nn.SpatialSoftMax")
@torch7_layer("cudnn.VolumetricLogSoftMax", "cudnn.VolumetricSoftMax")
def softmax(g: Builder, m: Module, x: Value) -> Value:
    """Over the channels, which the rank tells. cudnn's plain softmax takes all of a sample's values together."""
    op, axis = "LogSoftmax" if "Log" in m.kind else "Softmax", (g.rank(x) + len(m.letters) + 1) % 2
    if m.kind in ("cudnn.SoftMax", "cudnn.LogSoftMax") and g.rank(x) > 2:
        return reshape(g, g.op(op, flatten(g, x, axis), axis=1), g.sizes(x))
    return g.op(op, g.op("Neg", x) if m.kind == "nn.SoftMin" else x, axis=axis)
