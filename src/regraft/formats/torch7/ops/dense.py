"""Linear layers, learnt scales and shifts, distances to learnt vectors, and lookups."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.request import known_count
from regraft.core.text import shape_text
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, where
from regraft.ops.checks import in_range
from regraft.ops.dense import dense, flat_dense
from regraft.ops.indexing import gather, hot
from regraft.ops.shapes import flatten, reshape, unsqueeze


def norm(x: Term, axis: int, p: float = 2, *, keep: bool = True, eps: float = 0) -> Term:
    """`eps` is added before the root is taken."""
    if p == np.inf:
        return abs(x).op("ReduceMax", [axis], keepdims=keep) + eps
    total = (x * x if p == 2 else abs(x).op("Pow", float(p))).op("ReduceSum", [axis], keepdims=keep)
    total = total + eps if eps else total
    return total.op("Sqrt") if p == 2 else total.op("Pow", 1 / p)


@torch7_layer("nn.Linear", "nn.LinearWeightNorm")
def linear(g: Builder, m: Module, x: Value) -> Value:
    if m.kind == "nn.Linear":
        weight = m.weight()
    else:
        v = Term(g, m.weight("v"))
        weight = (v * (Term(g, m.weight("g")) / larger(norm(v, 1), m.attr("eps")))).value
    if g.rank(x) > 2 or g.shape(x)[-1] not in (None, g.shape(weight)[1]):
        raise RegraftError(f"it takes rows of {g.shape(weight)[1]}, and is given the shape {shape_text(g.shape(x))}")
    if g.rank(x) == 2:
        return flat_dense(g, x, weight, m.optional("bias"))
    return dense(g, x, g.transpose(weight, [1, 0]), m.optional("bias"))


@torch7_layer("nn.Bilinear")
def bilinear(g: Builder, m: Module, a: Value, b: Value) -> Value:
    y = g.transpose(((Term(g, a) @ m.weight()) * b).op("ReduceSum", [2], keepdims=0).value, [1, 0])
    return y if (bias := m.optional("bias")) is None else g.op("Add", y, bias)


@torch7_layer("nn.Add", "nn.CAdd", "nn.CMul", "nn.Mul")
def scale_or_shift(g: Builder, m: Module, x: Value) -> Value:
    """The weight is for the whole input or for one sample, in any shape. CAdd and CMul also repeat sizes of 1."""
    op, weight = ("Add", m.weight("bias")) if "Add" in m.kind else ("Mul", m.weight())
    count = known_count(g.shape(weight))
    if count == 1:
        return g.op(op, x, reshape(g, weight, []))
    if known_count(g.shape(x)) == count:
        return g.op(op, x, reshape(g, weight, g.sizes(x)))
    if g.rank(weight) == g.rank(x) and m.kind != "nn.Add":
        return g.declare(g.op(op, x, weight), g.shape(x))
    if known_count(g.shape(x)[1:]) == count:
        return g.op(op, x, reshape(g, weight, g.sizes(x)[1:]))
    return reshape(g, g.op(op, g.declare(flatten(g, x), (None, count)), reshape(g, weight, [-1])), g.sizes(x))


@torch7_layer("nn.Cosine")
def cosine(g: Builder, m: Module, x: Value) -> Value:
    rows, weight = Term(g, x), Term(g, g.transpose(m.weight(), [1, 0]))
    return (rows @ weight / (norm(weight, 0, keep=False) + 1e-12) / (norm(rows, -1) + 1e-12)).value


@torch7_layer("nn.Euclidean", "nn.WeightedEuclidean")
def euclidean(g: Builder, m: Module, x: Value) -> Value:
    difference = Term(g, unsqueeze(g, x, [-1])) - m.weight()
    return norm(difference if m.kind == "nn.Euclidean" else difference * m.weight("diagCov"), -2, keep=False).value


def from_zero(g: Builder, indices: Value) -> Value:
    return g.op("Sub", g.cast(indices, np.int64), 1)


@torch7_layer("nn.LookupTable")
def lookup_table(g: Builder, m: Module, x: Value) -> Value:
    rows = Term(g, gather(g, m.weight(), from_zero(g, x)))
    if limit := m.attr("maxNorm", None):
        size = norm(rows, -1, m.attr("normType", 2))
        rows = where(size > limit, rows * (limit / (size + 1e-7)), rows)
    return rows.value


@torch7_layer("nn.OneHot")
def one_hot(g: Builder, m: Module, x: Value) -> Value:
    count = m.attr("outputSize")
    return g.cast(hot(g, in_range(g, from_zero(g, x), count, "an index"), count), m.attr("output").dtype)


@torch7_layer("nn.Index")
def index(g: Builder, m: Module, x: Value, indices: Value) -> Value:
    return gather(g, x, from_zero(g, indices), m.axis(x, "dimension"))
