"""Modules that compute one tensor from a table, or cut one into a table."""

import functools

from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.formats.torch7.ops.dense import norm
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger
from regraft.ops.checks import same_shape
from regraft.ops.dense import matmul
from regraft.ops.joining import stack, unstack
from regraft.ops.padding import pad_space
from regraft.ops.shapes import reshape, squeeze, unsqueeze
from regraft.ops.sizes import known_size


def _shaped_like(g: Builder, x: Value, first: Value) -> Value:
    """Torch never broadcasts, but takes any shape with as many values."""
    if x.shape is None or first.shape is None:
        return x
    pairs = zip(g.shape(x), g.shape(first), strict=False)
    fits = g.rank(x) == g.rank(first) and all(a == b or None in (a, b) for a, b in pairs)
    return x if fits else reshape(g, x, g.sizes(first))


@torch7_layer(*(f"nn.C{op}Table" for op in ("Add", "Div", "Max", "Min", "Mul", "Sub")))
def arithmetic(g: Builder, m: Module, first: Value, *others: Value) -> Value:
    op = m.kind.removeprefix("nn.C").removesuffix("Table")
    used = others[:1] if op in ("Div", "Sub") else others
    return functools.reduce(lambda y, x: g.op(op, y, _shaped_like(g, x, first)), used, first)


@torch7_layer("w2nn.ScaleTable")
def scale_table(g: Builder, m: Module, x: Value, scales: Value) -> Value:
    return g.op("Mul", x, scales)


@torch7_layer("nn.Concat", "nn.JoinTable")
def join(g: Builder, m: Module, *xs: Value) -> Value:
    return g.op("Concat", *xs, axis=m.axis(xs[0], "dimension"))


@torch7_layer("nn.DepthConcat")
def depth_concat(g: Builder, m: Module, *xs: Value) -> Value:
    """Smaller maps are centred among zeros. All have one batch."""
    joined, padded = m.axis(xs[0], "dimension"), list(xs)
    for axis in range(g.rank(xs[0])):
        sizes = [g.size(x, axis) for x in xs]
        if axis == joined or (axis == 0 and not all(isinstance(size, int) for size in sizes)):
            continue
        largest = functools.reduce(lambda a, b: compute(g, larger, a, b), sizes)
        for at, size in enumerate(sizes):
            before, after = compute(g, lambda n, most: ((most - n) // 2, (most - n + 1) // 2), size, largest)
            padded[at] = pad_space(g, padded[at], [before], [after], first=axis)
    return g.op("Concat", *padded, axis=joined)


@torch7_layer("nn.SplitTable")
def split_table(g: Builder, m: Module, x: Value) -> list[Value]:
    axis = m.axis(x, "dimension")
    return unstack(g, x, known_size(g.shape(x)[axis], "the size that it splits"), axis=axis)


@torch7_layer("nn.CosineDistance", "nn.DotProduct", "nn.PairwiseDistance")
def row_by_row(g: Builder, m: Module, first: Value, second: Value) -> Value:
    same_shape(g, first, second)
    a, b, keep = Term(g, first), Term(g, second), g.rank(first) == 1
    if m.kind == "nn.PairwiseDistance":
        return norm(a - b, -1, m.attr("norm"), keep=keep).value
    y = (a * b).op("ReduceSum", [-1], keepdims=keep)
    if m.kind == "nn.CosineDistance":
        y /= norm(a, -1, keep=keep, eps=1e-12) * norm(b, -1, keep=keep, eps=1e-12)
    return y.value


@torch7_layer("nn.MM")
def matrix_product(g: Builder, m: Module, a: Value, b: Value) -> Value:
    return matmul(g, a, b, transpose_a=m.attr("transA", False), transpose_b=m.attr("transB", False))


@torch7_layer("nn.MV")
def vector_product(g: Builder, m: Module, matrix: Value, vector: Value) -> Value:
    return squeeze(g, matmul(g, matrix, unsqueeze(g, vector, [-1]), transpose_a=m.attr("trans", False)), [-1])


@torch7_layer("nn.MixtureTable")
def mixture(g: Builder, m: Module, gates: Value, first: Value, *others: Value) -> Value:
    """The experts are a table, or lie along one dimension of a tensor."""
    axis = g.rank(gates) - 1 if others else m.attr("dim", g.rank(gates)) - 1
    experts = stack(g, [first, *others], axis=axis) if others else first
    spare = [other for other in range(g.rank(gates) - 1, g.rank(experts)) if other != axis]
    return g.op("ReduceSum", g.op("Mul", experts, unsqueeze(g, gates, spare)), [axis], keepdims=0)
