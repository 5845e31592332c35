"""The steps of a factorisation that is a loop over a matrix's columns, in float64."""

from collections.abc import Callable, Sequence

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, term, where
from regraft.ops.checks import require
from regraft.ops.matrices import grid
from regraft.ops.recurrent import scan_steps
from regraft.ops.sizes import Size


def wide(g: Builder, x: Value) -> Term:
    return Term(g, x).cast(np.float64)


def size_of(x: Term, axis: int) -> Size:
    return x.g.size(x.value, axis)


def square(g: Builder, matrix: Value) -> Term:
    equal = term(g, g.size(matrix, -2)) == term(g, g.size(matrix, -1))
    return wide(g, require(g, matrix, "the matrix must be square", equal))


def row_of(x: Term, k: Term) -> Term:
    return x.op("Gather", k.op("Unsqueeze", [0]), axis=-2)


def column_of(x: Term, k: Term) -> Term:
    return x.op("Gather", k.op("Unsqueeze", [0]), axis=-1)


def grid_of(x: Term) -> tuple[Term, Term]:
    return grid(x.g, size_of(x, -2), size_of(x, -1))


def diagonal_of(x: Term) -> Term:
    """Of a matrix that is no wider than it is tall."""
    row, column = grid_of(x)
    return where(row == column, x, 0).op("ReduceSum", [-2], keepdims=0)


def iterate(count: Size, step: Callable[..., Sequence[Term]], *start: Term) -> list[Term]:
    """`state = step(k, *state)` for each k below `count`. The state keeps its shapes."""
    g = start[0].g

    def body(k: Value, state: list[Value]) -> list[Value]:
        after = step(*(Term(g, x) for x in (k, *state)))
        return [g.declare(y.value, g.shape(x.value)) for x, y in zip(start, after, strict=True)]

    final, _ = scan_steps(g, count, [x.value for x in start], body)
    return [Term(g, x) for x in final]
