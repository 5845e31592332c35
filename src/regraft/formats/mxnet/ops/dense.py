"""Dense layers, embeddings, and products of matrices, with those of attention."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import at_least_1d, dtype_of, flag, integer, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.dense import dense, flat_dense, matmul
from regraft.ops.operands import ranked
from regraft.ops.shapes import flatten, move_axis, reshape
from regraft.ops.sizes import product


@mxnet_op("FullyConnected")
def fully_connected(g: Builder, node: Node, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    need(flag(node, "no_bias") == (bias is None), "no_bias does not fit its inputs")
    units, x = integer(node, "num_hidden"), flatten(g, x) if flag(node, "flatten", True) else x
    takes, given = g.shape(g.declare(kernel, (units, None)))[1], g.shape(x)[-1]
    need(None in (takes, given) or takes == given, f"its weights take {takes} values from each example, not {given}")
    if bias is not None:
        bias = reshape(g, bias, [units])
    return flat_dense(g, x, kernel, bias) if g.rank(x) == 2 else dense(g, x, g.transpose(kernel, [1, 0]), bias)


@mxnet_op("Embedding")
def embedding(g: Builder, node: Node, indices: Value, table: Value) -> Value:
    """An index out of range takes the nearest row."""
    rows = integer(node, "input_dim")
    table = g.cast(g.declare(table, (rows, integer(node, "output_dim"))), dtype_of(node, g.dtype(table)))
    return g.op("Gather", table, g.op("Clip", g.cast(indices, np.int64), 0, rows - 1))


@mxnet_op("dot")
def dot(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """Over the last axis of `a` and the first of `b`, or transposed over the other end."""
    a = move_axis(g, a, 0, -1) if flag(node, "transpose_a") else a
    b = move_axis(g, b, -1, 0) if flag(node, "transpose_b") else b
    if g.rank(b) <= 2:
        return at_least_1d(g, matmul(g, a, b))
    return reshape(g, matmul(g, a, flatten(g, b)), [*g.sizes(a)[:-1], *g.sizes(b)[1:]])


@mxnet_op("batch_dot", "_linalg_gemm2", "_linalg_gemm", "_npi_matmul")
def batch_dot(g: Builder, node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    node.choice("axis", -2)
    y = matmul(g, a, b, transpose_a=flag(node, "transpose_a"), transpose_b=flag(node, "transpose_b"))
    y = y if node.attr("alpha", 1) == 1 else g.op("Mul", y, node.attr("alpha"))
    return y if c is None else g.op("Add", y, g.op("Mul", c, node.attr("beta", 1)))


@mxnet_op("div_sqrt_dim")
def divide_by_root(g: Builder, node: Node, x: Value) -> Value:
    return (Term(g, x) / Term(g, g.cast(g.ints([g.size(x, -1)]), g.dtype(x))).op("Sqrt")).value


def _heads(g: Builder, node: Node, x: Value, count: int, index: int) -> Value:
    """From (time, batch, heads * count * width), one of `count` projections, as (batch * heads, time, width)."""
    (time, batch, features), heads = g.sizes(ranked(g, x, 3)), integer(node, "heads")
    width = features // (heads * count) if isinstance(features, int) else -1
    parts = reshape(g, x, [time, product(g, [batch, heads]), count, width])
    return g.transpose(g.op("Gather", parts, index, axis=2), [1, 0, 2])


@mxnet_op("interleaved_matmul_selfatt_qk", "interleaved_matmul_encdec_qk")
def attention_scores(g: Builder, node: Node, x: Value, memory: Value | None = None) -> Value:
    queries = _heads(g, node, x, 3 if memory is None else 1, 0)
    keys = _heads(g, node, x, 3, 1) if memory is None else _heads(g, node, memory, 2, 0)
    return matmul(g, divide_by_root(g, node, queries), keys, transpose_b=True)


@mxnet_op("interleaved_matmul_selfatt_valatt", "interleaved_matmul_encdec_valatt")
def attended_values(g: Builder, node: Node, x: Value, attention: Value) -> Value:
    count = 3 if "selfatt" in node.op else 2
    y = g.transpose(matmul(g, attention, _heads(g, node, x, count, count - 1)), [1, 0, 2])
    return reshape(g, y, [g.size(y, 0), g.size(x, 1), product(g, [integer(node, "heads"), g.size(y, 2)])])
