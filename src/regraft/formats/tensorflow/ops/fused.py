"""Ops that TensorFlow's optimisers make from several. Each is lowered as the ops that it came from."""

from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.convolutions import convolution
from regraft.formats.tensorflow.ops.normalisation import with_channel_axis
from regraft.formats.tensorflow.ops.padding import mirror_pad
from regraft.formats.tensorflow.ops.products import bias_add, matmul
from regraft.formats.tensorflow.ops.resizing import resize
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.activations import activate
from regraft.ops.normalisation import batch_norm

_ACTIVATIONS = ("Elu", "Relu", "Relu6", "Sigmoid", "Tanh")


@tensorflow_op("FusedPadConv2D")
def pad_and_convolve(g: Builder, node: Node, x: Value, paddings: Value, kernel: Value) -> Value:
    return convolution(g, node, mirror_pad(g, node, x, paddings), kernel)


@tensorflow_op("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(g: Builder, node: Node, x: Value, size: Value, paddings: Value, kernel: Value) -> Value:
    return pad_and_convolve(g, node, g.cast(resize(g, node, x, size), g.dtype(x)), paddings, kernel)


@tensorflow_op("_FusedConv2D")
def fused_convolution(g: Builder, node: Node, x: Value, kernel: Value, *arguments: Value) -> Value:
    node.choice("filter_format", "HWIO")
    node.choice("num_host_args", 0)
    return _follow(g, node, convolution(g, node, x, kernel), arguments)


@tensorflow_op("_FusedMatMul")
def fused_matmul(g: Builder, node: Node, a: Value, b: Value, *arguments: Value) -> Value:
    return _follow(g, node, matmul(g, node, a, b), arguments)


def _follow(g: Builder, node: Node, y: Value, arguments: Sequence[Value]) -> Value:
    node.ignore("num_args")
    epsilon, alpha, left = node.attr("epsilon", 1e-4), node.attr("leakyrelu_alpha", 0.2), list(arguments)
    for op in node.attr("fused_ops", []):
        if op == "BiasAdd":
            y = bias_add(g, node, y, left.pop(0))
        elif op == "Add":
            y = g.op("Add", y, left.pop(0))
        elif op == "FusedBatchNorm":
            (y, axis), weights, left = with_channel_axis(g, node, y), left[:4], left[4:]
            y = batch_norm(g, y, *weights, eps=epsilon, axis=axis)
        elif op == "LeakyRelu":
            y = g.op(op, y, alpha=alpha)
        elif op in _ACTIVATIONS:
            y = activate(g, y, op.lower())
        else:
            raise RegraftError(f"a fused {op} is not supported", "export the graph without Grappler's remapping")
    return y
