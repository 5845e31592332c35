"""The cross entropies that follow a softmax or a sigmoid, and the L2 penalty."""

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.indexing import as_indices, hot
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to


def sigmoid_cross_entropy(g: Builder, logits: Value, labels: Value) -> Value:
    return g.op("Sub", g.op("Softplus", logits), g.op("Mul", logits, labels))


def softmax_cross_entropy(g: Builder, logits: Value, labels: Value, *, axis: int = -1) -> Value:
    """`labels` are probabilities, in the shape of `logits`."""
    terms = Term(g, labels) * g.op("LogSoftmax", logits, axis=axis)
    return (-terms.op("ReduceSum", [axis], keepdims=0)).value


def sparse_cross_entropy(g: Builder, logits: Value, labels: Value) -> tuple[Value, Value]:
    """`labels` hold one class for each row of `logits`. It gives the losses, and the labels as one-hot booleans."""
    classes = g.size(ranked(g, logits, 2), 1)
    checked = g.op("Gather", count_to(g, classes), as_indices(g, ranked(g, labels, 1)))  # fails if one is out of range
    wanted = Term(g, hot(g, checked, classes))
    terms = where(wanted, g.op("LogSoftmax", logits), 0)
    return (-terms.op("ReduceSum", [-1], keepdims=0)).value, wanted.value


def l2_loss(g: Builder, x: Value) -> Value:
    return ((Term(g, x) * x).op("ReduceSum", keepdims=0) / 2).value
