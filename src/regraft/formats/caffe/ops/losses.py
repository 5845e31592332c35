"""Losses and Accuracy. They run only when their tops are fetched."""

from dataclasses import dataclass

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require_equal, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.losses import sigmoid_cross_entropy
from regraft.ops.operands import axis_of
from regraft.ops.shapes import flatten
from regraft.ops.sizes import product

_TINY = float(np.finfo(FLOAT).tiny)
_LOG_FLOOR = 1e-20


@dataclass(frozen=True)
class _Labels:
    """Scores as (samples, classes, positions). The other fields have one class, or broadcast like that."""

    scores: Value
    classes: Value
    labels: Value
    valid: Value

    @classmethod
    def of(cls, g: Builder, x: Value, label: Value, axis: int, ignored: int | None = None) -> "_Labels":
        shape, axis = g.sizes(x), axis_of(g, x, axis)
        outer, inner = product(g, shape[:axis]), product(g, shape[axis + 1 :])
        labels = g.cast(reshape(g, label, [outer, 1, inner]), np.int64)
        classes = g.op("Unsqueeze", g.op("Range", 0, shape[axis], 1), [1])
        return cls(reshape(g, x, [outer, shape[axis], inner]), classes, labels, _valid(g, labels, ignored))

    def one_hot(self, g: Builder) -> Value:
        """All zeros for a label that is ignored."""
        return g.op("Mul", g.cast(g.op("Equal", self.classes, self.labels), FLOAT), self.valid)

    def picked(self, g: Builder) -> Value:
        """The score of each true class. An ignored label may be out of range, and picks class 0."""
        indices = g.op("Mul", self.labels, g.cast(self.valid, np.int64))
        return g.op("GatherElements", self.scores, indices, axis=1)


def _valid(g: Builder, labels: Value, ignored: int | None) -> Value:
    if ignored is None:
        return g.cast(g.op("Equal", labels, labels), FLOAT)
    return g.cast(g.op("Not", g.op("Equal", labels, ignored)), FLOAT)


def _sum(g: Builder, x: Value) -> Value:
    return g.op("ReduceSum", x, keepdims=0)


def _per_sample(g: Builder, losses: Value, x: Value) -> Value:
    return g.op("Div", _sum(g, losses), g.cast(g.op("Add", g.size(x, 0), 0), FLOAT))


def _normalised(g: Builder, p: Settings, losses: Value, valid: Value, default: str = "VALID") -> Value:
    """`valid` has a 1 or a 0 for each loss, and the batch as its first axis."""
    older = {None: default, True: "VALID", False: "BATCH_SIZE"}[p.get("normalize")]
    mode = p.get("normalization", older)
    total = _sum(g, g.op("Mul", losses, valid))
    if mode == "NONE":
        return total
    if mode == "BATCH_SIZE":
        return _per_sample(g, total, valid)
    divisor = _sum(g, valid) if mode == "VALID" else g.cast(g.op("Add", product(g, g.sizes(valid)), 0), FLOAT)
    return g.op("Div", total, g.op("Max", divisor, 1.0))


def _negative_log(g: Builder, probability: Value, floor: float) -> Value:
    return g.op("Neg", g.op("Log", g.op("Max", probability, floor)))


@caffe_layer("SoftmaxWithLoss")
def softmax_loss(g: Builder, layer: LayerNode, x: Value, label: Value) -> list[Value]:
    axis = axis_of(g, x, layer.softmax_param.axis)
    probabilities = g.op("Softmax", x, axis=axis)
    labels = _Labels.of(g, probabilities, label, axis, layer.loss_param.get("ignore_label"))
    return [_normalised(g, layer.loss_param, _negative_log(g, labels.picked(g), _TINY), labels.valid), probabilities]


@caffe_layer("InfogainLoss")
def infogain_loss(g: Builder, layer: LayerNode, x: Value, label: Value, gains: Value | None = None) -> list[Value]:
    if gains is None:
        raise RegraftError("its matrix is in a file of its own, which is not read", "give it as a third bottom")
    axis = axis_of(g, x, layer.infogain_loss_param.axis)
    probabilities = g.op("Softmax", x, axis=axis)
    labels = _Labels.of(g, probabilities, label, axis, layer.loss_param.get("ignore_label"))
    by_label = g.op("MatMul", reshape(g, gains, [g.size(x, axis)] * 2), _negative_log(g, labels.scores, _LOG_FLOOR))
    losses = g.op("ReduceSum", g.op("Mul", by_label, labels.one_hot(g)), [1])
    return [_normalised(g, layer.loss_param, losses, labels.valid), probabilities]


@caffe_layer("MultinomialLogisticLoss")
def multinomial_loss(g: Builder, layer: LayerNode, x: Value, label: Value) -> Value:
    return _per_sample(g, _negative_log(g, _Labels.of(g, flatten(g, x), label, 1).picked(g), _LOG_FLOOR), x)


@caffe_layer("SigmoidCrossEntropyLoss")
def sigmoid_loss(g: Builder, layer: LayerNode, x: Value, target: Value) -> Value:
    p, target = layer.loss_param, reshape(g, target, g.sizes(x))
    losses = sigmoid_cross_entropy(g, x, target)
    return _normalised(g, p, losses, _valid(g, g.cast(target, np.int64), p.get("ignore_label")), "BATCH_SIZE")


@caffe_layer("EuclideanLoss")
def euclidean_loss(g: Builder, layer: LayerNode, x: Value, target: Value) -> Value:
    error = g.op("Sub", x, reshape(g, target, g.sizes(x)))
    return g.op("Mul", _per_sample(g, g.op("Mul", error, error), x), 0.5)


@caffe_layer("HingeLoss")
def hinge_loss(g: Builder, layer: LayerNode, x: Value, label: Value) -> Value:
    labels = _Labels.of(g, flatten(g, x), label, 1)
    signs = g.op("Sub", 1.0, g.op("Mul", labels.one_hot(g), 2.0))
    excess = g.op("Relu", g.op("Add", g.op("Mul", labels.scores, signs), 1.0))
    return _per_sample(g, excess if layer.hinge_loss_param.norm == "L1" else g.op("Mul", excess, excess), x)


@caffe_layer("ContrastiveLoss")
def contrastive_loss(g: Builder, layer: LayerNode, a: Value, b: Value, similar: Value) -> Value:
    p = layer.contrastive_loss_param
    require_equal(g.shape(flatten(g, a)), g.shape(flatten(g, b)))
    error = g.op("Sub", flatten(g, a), flatten(g, b))
    squared = g.op("ReduceSum", g.op("Mul", error, error), [1], keepdims=0)
    gap = g.op("Relu", g.op("Sub", p.margin, squared if p.legacy_version else g.op("Sqrt", squared)))
    apart = g.op("Equal", g.cast(reshape(g, similar, g.sizes(squared)), np.int64), 0)
    losses = g.op("Where", apart, gap if p.legacy_version else g.op("Mul", gap, gap), squared)
    return g.op("Mul", _per_sample(g, losses, a), 0.5)


@caffe_layer("Accuracy")
def accuracy(g: Builder, layer: LayerNode, x: Value, label: Value) -> list[Value]:
    """Overall and for each class. As in Caffe 1.0, of equal scores the later class ranks higher."""
    p = layer.accuracy_param
    labels = _Labels.of(g, x, label, p.axis, p.get("ignore_label"))
    own = labels.picked(g)
    wins_tie = g.op("And", g.op("Equal", labels.scores, own), g.op("Greater", labels.classes, labels.labels))
    ahead = g.op("ReduceSum", g.cast(g.op("Or", g.op("Greater", labels.scores, own), wins_tie), FLOAT), [1])
    members = labels.one_hot(g)
    hits = g.op("Mul", members, g.cast(g.op("Less", ahead, p.top_k), FLOAT))
    class_hits, class_sizes = (g.op("ReduceSum", y, [0, 2], keepdims=0) for y in (hits, members))
    overall = g.op("Div", _sum(g, hits), _sum(g, labels.valid))
    return [overall, g.op("Div", class_hits, g.op("Max", class_sizes, 1.0))]
