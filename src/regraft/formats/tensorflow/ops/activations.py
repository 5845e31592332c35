"""Activations, and the losses that are fused with a softmax. Those also give their gradient."""

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.activations import activate
from regraft.ops.losses import l2_loss, softmax_cross_entropy, sparse_cross_entropy

tensorflow_op("Softmax", "LogSoftmax")(lambda g, node, x: g.op(node.op, x))
tensorflow_op("LeakyRelu")(lambda g, node, x: g.op("LeakyRelu", x, alpha=node.attr("alpha", 0.2)))
tensorflow_op.functions({"L2Loss": l2_loss})


@tensorflow_op("Elu", "Relu", "Relu6", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh")
def activation(g: Builder, node: Node, x: Value) -> Value:
    return activate(g, x, node.op.lower())


@tensorflow_op("SoftmaxCrossEntropyWithLogits")
def cross_entropy(g: Builder, node: Node, logits: Value, labels: Value) -> list[Value]:
    return [softmax_cross_entropy(g, logits, labels), g.op("Sub", g.op("Softmax", logits), labels)]


@tensorflow_op("SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy_of_classes(g: Builder, node: Node, logits: Value, labels: Value) -> list[Value]:
    losses, wanted = sparse_cross_entropy(g, logits, labels)
    return [losses, g.op("Sub", g.op("Softmax", logits), g.cast(wanted, g.dtype(logits)))]
