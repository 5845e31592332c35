"""Activations, and the losses that are fused with a softmax."""

from typing import Any

from regraft.core.dataflow import Node
from regraft.formats.tensorflow.ops.registration import register_formulas, register_renamed
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.indexing import as_indices, hot
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to

register_renamed(
    {name: name for name in ["Elu", "LogSoftmax", "Relu", "Selu", "Sigmoid", "Softmax", "Softplus", "Softsign", "Tanh"]}
)

register_formulas(
    {
        "L2Loss": lambda x: (x * x).op("ReduceSum", keepdims=0) / 2,
        "Relu6": lambda x: x.op("Clip", 0, 6),
    }
)


@tensorflow_op("LeakyRelu")
def leaky_relu(g: Builder, node: Node, x: Value) -> Value:
    return g.op("LeakyRelu", x, alpha=node.attr("alpha", 0.2))


@tensorflow_op("SoftmaxCrossEntropyWithLogits")
def cross_entropy(g: Builder, node: Node, logits: Value, labels: Value) -> list[Any]:
    x, wanted = Term(g, logits), Term(g, labels)
    loss = -(wanted * x.op("LogSoftmax")).op("ReduceSum", [-1], keepdims=0)
    return [loss.value, (x.op("Softmax") - wanted).value]


@tensorflow_op("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(g: Builder, node: Node, logits: Value, labels: Value) -> list[Any]:
    x = Term(g, ranked(g, logits, 2))
    classes = g.size(logits, 1)
    checked = g.op("Gather", count_to(g, classes), as_indices(g, ranked(g, labels, 1)))  # fails if one is out of range
    wanted = Term(g, hot(g, checked, classes))
    loss = -where(wanted, x.op("LogSoftmax"), 0).op("ReduceSum", [-1], keepdims=0)
    return [loss.value, (x.op("Softmax") - wanted.like(x)).value]
