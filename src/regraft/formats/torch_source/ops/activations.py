"""Activations, softmax and dropout."""

import math

import numpy as np

from regraft.formats.torch_source.members import Constructor
from regraft.formats.torch_source.ops.arithmetic import converted
from regraft.formats.torch_source.syntax import Expr, F, binary, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.graph.common import Value


@translates("Relu", "HardSwish", "Mish", "Softplus", "Softsign")
def plain_activation(t: Translator, x: Value) -> Expr:
    return F.attribute(t.node.op_type.lower())(t(x))


@translates("LeakyRelu")
def leaky_relu(t: Translator, x: Value, *, alpha: float = 0.01) -> Expr:
    return F.leaky_relu(t(x), alpha)


@translates("Elu", "Celu")
def elu(t: Translator, x: Value, *, alpha: float = 1.0) -> Expr:
    return F.attribute(t.node.op_type.lower())(t(x), alpha=None if alpha == 1 else alpha)


@translates("Selu")
def selu(t: Translator, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Expr:
    usual = np.allclose([alpha, gamma], [1.6732632, 1.050701], rtol=1e-6, atol=0)
    return F.selu(t(x)) if usual else gamma * F.elu(t(x), alpha)


@translates("HardSigmoid")
def hard_sigmoid(t: Translator, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    if beta == 0.5 and math.isclose(alpha, 1 / 6, rel_tol=1e-6):
        return F.hardsigmoid(t(x))
    return (t(x) * alpha + beta).clamp(0, 1)


@translates("ThresholdedRelu")
def thresholded_relu(t: Translator, x: Value, *, alpha: float = 1.0) -> Expr:
    return t(x).masked_fill(binary("<=", t(x), alpha), 0)


@translates("Shrink")
def shrink(t: Translator, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    return torch.where(binary(">", t(x).abs(), lambd), t(x) - t(x).sign() * bias, 0.0)


@translates("Clip")
def clip(t: Translator, x: Value, low: Value | None = None, high: Value | None = None) -> Expr:
    given = {key: bound for key, bound in (("min", low), ("max", high)) if bound is not None}
    if not given:
        return t(x)
    if any(t.known(bound) is None for bound in given.values()):
        return t(x).clamp(**{key: t(bound) for key, bound in given.items()})
    bounds = {key: t.number(bound) for key, bound in given.items()}
    if bounds == {"min": 0, "max": 6}:
        return F.relu6(t(x))
    return t(x).clamp(*bounds.values()) if len(bounds) == 2 else t(x).clamp(**bounds)


@translates("PRelu")
def prelu(t: Translator, x: Value, slope: Value) -> Expr:
    stored = t.per_channel(slope, x)
    if stored is None and (single := t.stored(slope)) is not None and single.tensor.size == 1:
        stored = single.reshape([1])
    if stored is None:
        return torch.where(binary("<", t(x), 0), t(x) * t(slope), t(x))
    made = Constructor.of(nn.PReLU, {}, num_parameters=stored.tensor.size)
    return t.call(t.layer("prelu", made, {"weight": stored}, slope), x)


@translates("Softmax", "LogSoftmax")
def softmax(t: Translator, x: Value, *, axis: int = -1) -> Expr:
    return (F.softmax if t.node.op_type == "Softmax" else F.log_softmax)(t(x), dim=axis)


@translates("Hardmax")
def hardmax(t: Translator, x: Value, *, axis: int = -1) -> Expr:
    return converted(t, name("one_hot")(t(x).argmax(axis), t.size(x, axis), axis), x)


@translates("Dropout")
def dropout(t: Translator, x: Value, ratio: Value | None = None, training: Value | None = None) -> list[Expr]:
    """Without `training`, or with it false, the op only marks where the source drops out when it trains."""
    mask = torch.ones_like(t(x), dtype=torch.bool)
    rate = 0.5 if ratio is None else t.number(ratio)
    active = False if training is None else t.number(training)
    if active is False and not isinstance(rate, Expr):
        return [dropout_layer(t, x, rate), mask]
    dropped = F.dropout(t(x), rate, training=name("self").training if active is False else active)
    if len(t.node.outputs) > 1 and active is not False:
        kept = t.let(F.dropout(torch.ones_like(t(x)), rate, training=active), "kept", x)
        return [t(x) * kept, kept.to(torch.bool)]
    return [dropped, mask]


def dropout_layer(t: Translator, x: Value, rate: float, hint: str = "") -> Expr:
    return t.layer("dropout", Constructor.of(nn.Dropout, {}, p=rate), {}, hint=hint)(t(x))
