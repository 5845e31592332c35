"""The LU factorisation and the determinant."""

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.matrix_loops import column_of, diagonal_of, grid_of, iterate, row_of, size_of, square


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
