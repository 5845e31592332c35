"""Losses, which a file that was trained in SameDiff ends in. They take predictions, weights and labels."""

from collections.abc import Callable
from typing import Any

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff.ops.arguments import argument, register_as_tensorflow, tensorflow
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.lower.registry import samediff_op

_UNREDUCED, _SUM, _MEAN_BY_WEIGHT, _MEAN_BY_COUNT = range(4)

register_as_tensorflow({"l2_loss": "L2Loss"})


def _softmax(logits: Term, labels: Term, smoothing: float) -> Term:
    if smoothing:
        labels = labels * (1 - smoothing) + smoothing / labels.op("Shape").op("Gather", 1).like(labels)
    return -(labels * logits.op("LogSoftmax")).op("ReduceSum", [-1], keepdims=0)


def _sigmoid(logits: Term, labels: Term, smoothing: float) -> Term:
    return logits.op("Softplus") - logits * (labels * (1 - smoothing) + smoothing / 2)


def _huber(predictions: Term, labels: Term, delta: float) -> Term:
    error = abs(predictions - labels)
    inner = error.op("Min", delta)
    return inner * inner / 2 + (error - inner) * delta


_LOSSES: dict[str, Callable[[Term, Term, float], Term]] = {
    "absolute_difference_loss": lambda x, y, _: abs(x - y),
    "mean_sqerr_loss": lambda x, y, _: (x - y) * (x - y),
    "hinge_loss": lambda x, y, _: (1 - (2 * y - 1) * x).op("Relu"),
    "log_loss": lambda x, y, epsilon: -y * (x + epsilon).op("Log") - (1 - y) * (1 - x + epsilon).op("Log"),
    "huber_loss": _huber,
    "sigm_cross_entropy_loss": _sigmoid,
    "softmax_cross_entropy_loss": _softmax,
}


@samediff_op(*_LOSSES)
def loss(g: Builder, node: Node, predictions: Value, weights: Value, labels: Value) -> Any:
    x, mode = Term(g, predictions), argument(node, "ints", 0)
    each = _LOSSES[node.op](x, Term(g, labels).like(x), argument(node, "floats", 0, 0.0))
    spread = Term(g, weights).like(x).op("Expand", each.op("Shape"))
    total = (each * spread).op("ReduceSum", keepdims=0)
    if mode in (_UNREDUCED, _SUM):
        return (each * spread if mode == _UNREDUCED else total).value
    if mode not in (_MEAN_BY_WEIGHT, _MEAN_BY_COUNT):
        raise RegraftError(f"the reduction {mode} is not supported")
    divisor = (spread if mode == _MEAN_BY_WEIGHT else (spread != 0).like(x)).op("ReduceSum", keepdims=0)
    return where(divisor == 0, 0, total / divisor).value


@samediff_op("softmax_cross_entropy_loss_with_logits")
def cross_entropy(g: Builder, node: Node, logits: Value, labels: Value) -> Value:
    axis = argument(node, "ints", 0, -1)
    return (-(Term(g, logits).op("LogSoftmax", axis=axis) * labels).op("ReduceSum", [axis], keepdims=0)).value


@samediff_op("sparse_softmax_cross_entropy_loss_with_logits")
def sparse_cross_entropy(g: Builder, node: Node, labels: Value, logits: Value) -> Any:
    return tensorflow(g, "SparseSoftmaxCrossEntropyWithLogits", logits, labels)[0]
