"""Losses, which a file that was trained in SameDiff ends in. They take predictions, weights and labels."""

from collections.abc import Callable

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.losses import l2_loss, sigmoid_cross_entropy, softmax_cross_entropy, sparse_cross_entropy

_UNREDUCED, _SUM, _MEAN_BY_WEIGHT, _MEAN_BY_COUNT = range(4)

samediff_op.functions({"l2_loss": l2_loss})


def _softmax(logits: Term, labels: Term, smoothing: float) -> Term:
    if smoothing:
        labels = labels * (1 - smoothing) + smoothing / labels.op("Shape").op("Gather", 1).like(labels)
    return Term(logits.g, softmax_cross_entropy(logits.g, logits.value, labels.value))


def _sigmoid(logits: Term, labels: Term, smoothing: float) -> Term:
    labels = labels * (1 - smoothing) + smoothing / 2
    return Term(logits.g, sigmoid_cross_entropy(logits.g, logits.value, labels.value))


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
def loss(g: Builder, node: Node, predictions: Value, weights: Value, labels: Value) -> Value:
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
    return softmax_cross_entropy(g, logits, labels, axis=argument(node, "ints", 0, -1))


@samediff_op("sparse_softmax_cross_entropy_loss_with_logits")
def cross_entropy_of_classes(g: Builder, node: Node, labels: Value, logits: Value) -> Value:
    return sparse_cross_entropy(g, logits, labels)[0]
