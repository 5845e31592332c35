"""Matrix products and biases."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.windows import layout_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import dense
from regraft.ops.operands import ranked


@tensorflow_op("MatMul")
def matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    node.ignore("grad_a", "grad_b")
    transpose_a, transpose_b = node.attr("transpose_a", False), node.attr("transpose_b", False)
    return dense.matmul(g, ranked(g, a, 2), ranked(g, b, 2), transpose_a=transpose_a, transpose_b=transpose_b)


@tensorflow_op("SparseMatMul")
def mostly_zero_matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    node.ignore("a_is_sparse", "b_is_sparse")
    return matmul(g, node, g.cast(a, np.float32), g.cast(b, np.float32))


@tensorflow_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    node.ignore("grad_x", "grad_y")
    a, b = (g.cast(x, node.attr("Tout", g.dtype(a))) for x in (a, b))
    return dense.matmul(g, a, b, transpose_a=node.attr("adj_x", False), transpose_b=node.attr("adj_y", False))


@tensorflow_op("BiasAdd", "BiasAddV1")
def bias_add(g: Builder, node: Node, x: Value, bias: Value) -> Value:
    return dense.add_bias(g, x, bias, layout=layout_of(node))


tensorflow_op("Einsum")(lambda g, node, *xs: dense.einsum(g, node.attr("equation"), *xs))
tensorflow_op("Cross")(lambda g, node, a, b: dense.cross(g, a, b))
