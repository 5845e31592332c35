"""Activations by name, and the cross entropies that follow a softmax or a sigmoid."""

from collections.abc import Callable

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.indexing import as_indices, hot
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to

# Only names that mean the same in every framework. A "leaky" slope, a "hard_sigmoid" and a "gelu" do not.
ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    "elu": lambda x: x.op("Elu"),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "relu": lambda x: x.op("Relu"),
    "relu6": lambda x: x.op("Clip", 0, 6),
    "selu": lambda x: x.op("Selu"),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "softplus": lambda x: x.op("Softplus"),
    "softsign": lambda x: x.op("Softsign"),
    "swish": lambda x: x * x.op("Sigmoid"),
    "tanh": lambda x: x.op("Tanh"),
}


def activate(g: Builder, x: Value, name: str) -> Value:
    return ACTIVATIONS[name](Term(g, x)).value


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
