"""Matrix products."""

import string
from collections import defaultdict

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import ranked
from regraft.ops.shapes import move_axis, unsqueeze


@tensorflow_op("MatMul")
def matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    ignore(node, "grad_a", "grad_b")
    a = g.transpose(a, [1, 0]) if node.attr("transpose_a", False) else ranked(g, a, 2)
    b = g.transpose(b, [1, 0]) if node.attr("transpose_b", False) else ranked(g, b, 2)
    return g.op("MatMul", a, b)


@tensorflow_op("SparseMatMul")
def mostly_zero_matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    ignore(node, "a_is_sparse", "b_is_sparse")
    return matmul(g, node, g.cast(a, np.float32), g.cast(b, np.float32))


@tensorflow_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    ignore(node, "grad_x", "grad_y")
    dtype = node.attr("Tout", g.dtype(a))
    a = move_axis(g, a, -1, -2) if node.attr("adj_x", False) else a
    b = move_axis(g, b, -1, -2) if node.attr("adj_y", False) else b
    return g.op("MatMul", g.cast(a, dtype), g.cast(b, dtype))


@tensorflow_op("Einsum")
def einsum(g: Builder, node: Node, *xs: Value) -> Value:
    """ONNX wants lower-case labels, and as many axes under each ellipsis. It infers little more than the rank."""
    equation = node.attr("equation").replace(" ", "")
    spare = (letter for letter in string.ascii_lowercase if letter not in equation)
    equation = equation.translate({ord(c): next(spare) for c in sorted(set(equation)) if c.isupper()})
    if any(x.shape is None for x in xs):
        return g.op("Einsum", *xs, equation=equation)
    left, _, right = equation.partition("->")
    operands, found = list(zip(left.split(","), xs, strict=True)), defaultdict(list)
    for subscripts, x in operands:
        for label, size in zip(_labels(subscripts, g.rank(x)), g.shape(x), strict=True):
            found[label].append(size)
    hidden, aligned = sum(isinstance(label, int) for label in found), []
    for subscripts, x in operands:
        at = subscripts.find("...")
        missing = hidden - (g.rank(x) - len(subscripts) + 3) if at >= 0 else 0
        aligned.append(unsqueeze(g, x, range(at, at + missing)))
    y = g.op("Einsum", *aligned, equation=equation)
    y.shape, rank = None, len(right.replace("...", "")) + hidden
    return g.declare(y, tuple(_broadcast(found[label]) for label in _labels(right, rank)))


def _labels(subscripts: str, rank: int) -> list[str | int]:
    """One label for each axis. Those under an ellipsis are numbered from its end, as they broadcast."""
    head, _, tail = subscripts.partition("...")
    return [*head, *range(len(head) + len(tail) - rank, 0), *tail]


def _broadcast(sizes: list[int | None]) -> int | None:
    return next((size for size in sizes if size not in (None, 1)), None if None in sizes else 1)


@tensorflow_op("Cross")
def cross(g: Builder, node: Node, a: Value, b: Value) -> Value:
    def turned(x: Value, steps: int) -> Term:
        return Term(g, g.op("Gather", x, np.roll(np.arange(3), -steps), axis=-1))

    return (turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)).value
