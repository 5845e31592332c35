"""The LU factorisation and the determinant, as a loop over the columns in float64, and the steps of any such loop."""

from collections.abc import Callable, Sequence

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, term, where
from regraft.ops.checks import require
from regraft.ops.matrices import grid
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

    def body(state: list[Value]) -> list[Value]:
        after = step(*(Term(g, x) for x in state))
        shaped = (g.declare(y.value, g.shape(x.value)) for x, y in zip(start, after, strict=True))
        return [g.op("Add", state[0], 1), *shaped]

    final = loop(g, [g.constant(0), *(x.value for x in start)], lambda state: g.op("Less", state[0], count), body)
    return [Term(g, x) for x in final[1:]]


def lu_factors(matrix: Term) -> list[Term]:
    """Both triangles in one matrix, the row of `matrix` that each row came from, and the sign of that permutation."""
    row, column = grid_of(matrix)

    def step(k: Term, both: Term, order: Term, sign: Term) -> list[Term]:
        best = where(row >= k, abs(column_of(both, k)), -1).op("ArgMax", axis=-2)

        def swapped(x: Term) -> Term:
            return where(row == k, where(row == best, x, 0).op("ReduceSum", [-2]), where(row == best, row_of(x, k), x))

        both = swapped(both)
        top = row_of(both, k)
        factors = column_of(both, k) / where(column_of(top, k) == 0, 1, column_of(top, k))
        below = where(column == k, factors, where(column > k, both - factors * top, both))
        return [where(row > k, below, both), swapped(order), where(best == k, sign, -sign)]

    g = matrix.g
    each = g.ints([*g.sizes(matrix.value)[:-2], 1, 1])
    ones = Term(g, g.op("Expand", g.constant(1, np.float64), each))
    return iterate(size_of(matrix, -1), step, matrix, row.like(matrix).op("Expand", each), ones)


def signed_pivots(g: Builder, matrix: Value) -> tuple[Term, Term]:
    both, _, sign = lu_factors(square(g, matrix))
    return sign.op("Squeeze", [-2, -1]), diagonal_of(both)


def determinant(g: Builder, matrix: Value) -> Value:
    if g.dtype(matrix) == np.float32:  # ONNX Runtime has no other
        return g.op("Det", matrix)
    sign, pivots = signed_pivots(g, matrix)
    return (sign * pivots.op("ReduceProd", [-1], keepdims=0)).cast(g.dtype(matrix)).value
