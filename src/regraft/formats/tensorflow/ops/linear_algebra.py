"""Factorisations, determinants and linear systems. Each is a loop over the columns, in float64.

A matrix that is singular, or not positive definite where it must be, stops the run.
"""

from collections.abc import Callable

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import cond
from regraft.graph.formulas import Term, compute, smaller, term, where
from regraft.ops.checks import require
from regraft.ops.lu import determinant, lu_factors, signed_pivots
from regraft.ops.matrices import Band, eye
from regraft.ops.matrix_loops import column_of, diagonal_of, grid_of, iterate, row_of, size_of, square, wide
from regraft.ops.operands import limits
from regraft.ops.shapes import move_axis
from regraft.ops.sizes import Size
from regraft.ops.slicing import part

_SINGULAR = "the matrix is not invertible"
_ROUNDING = 4 * float(np.finfo(np.float64).eps)


tensorflow_op.functions({"BatchMatrixDeterminant": determinant, "MatrixDeterminant": determinant})


def _transposed(x: Term) -> Term:
    return Term(x.g, move_axis(x.g, x.value, -1, -2))


def _checked(x: Term, message: str, *conditions: Term | bool) -> Term:
    return Term(x.g, require(x.g, x.value, message, *conditions))


def _right_side(right: Term, rows: Size) -> Term:
    same = term(right.g, size_of(right, -2)) == term(right.g, rows)
    return _checked(right, "the two sides have different numbers of rows", same)


def _identity(like: Term, size: Size) -> Term:
    """One for each matrix of `like`."""
    g = like.g
    return eye(g, size, size).like(like).op("Expand", g.ints([*g.sizes(like.value)[:-2], size, size]))


def _substitute(matrix: Term, right: Term, *, lower: bool, unit: bool = False) -> Term:
    """Solve with one triangle of `matrix`. With `unit`, its diagonal counts as ones."""
    size, row = size_of(matrix, -1), grid_of(matrix)[0]

    def step(done: Term, x: Term) -> list[Term]:
        k = done if lower else -done + size - 1
        column = column_of(matrix, k)
        solved = row_of(x, k) if unit else row_of(x, k) / row_of(column, k)
        return [where(row == k, solved, where(row > k if lower else row < k, x - column * solved, x))]

    g = matrix.g
    return iterate(size, step, _right_side(right, size).op("Expand", g.ints([*g.sizes(matrix.value)[:-2], 1, 1])))[0]


def _invertible_lu(matrix: Term) -> tuple[Term, Term]:
    """A pivot counts as zero if it is no more than the rounding error of the products that were taken from it."""
    both, order, _ = lu_factors(matrix)
    row, column = grid_of(both)
    taken = where(column < row, abs(both * _transposed(both)), 0).op("ReduceSum", [-1], keepdims=0)
    return _checked(both, _SINGULAR, ~(abs(diagonal_of(both)) <= taken * _ROUNDING)), order


def _solve(matrix: Term, right: Term) -> Term:
    both, order = _invertible_lu(matrix)
    right = _right_side(right, size_of(matrix, -1))
    right = right.op("GatherElements", order.cast(np.int64).op("Expand", right.op("Shape")), axis=-2)
    return _substitute(both, _substitute(both, right, lower=True, unit=True), lower=False)


def _cholesky(matrix: Term) -> Term:
    row, column = grid_of(matrix)

    def step(k: Term, x: Term) -> list[Term]:
        own = column_of(x, k) / row_of(column_of(x, k), k).op("Sqrt")
        return [where(column == k, own, where(column > k, x - own * _transposed(own), x))]

    factor = where(row >= column, iterate(size_of(matrix, -1), step, matrix)[0], 0)
    return _checked(factor, "the matrix is not positive definite", diagonal_of(factor) > 0)


def _qr(matrix: Term, *, full: bool) -> tuple[Term, Term]:
    """By Householder reflections, with the signs that TensorFlow's have."""
    g, (row, column) = matrix.g, grid_of(matrix)
    rows = size_of(matrix, -2)
    steps = compute(g, smaller, rows, size_of(matrix, -1))

    def reflect(k: Term, r: Term, mirrors: Term) -> list[Term]:
        head, tail = row_of(column_of(r, k), k), where(row > k, column_of(r, k), 0)
        rest = (tail * tail).op("ReduceSum", [-2])
        length = (head * head + rest).op("Sqrt")
        normal = where(row == k, head + where(head < 0, -length, length), tail)
        normal = where(rest > 0, normal / (normal * normal / 2).op("ReduceSum", [-2]).op("Sqrt"), 0)
        return [r - normal * (_transposed(normal) @ r), where(column == k, normal, mirrors)]

    def gather(done: Term, q: Term) -> list[Term]:
        normal = column_of(mirrors, -done + steps - 1)
        return [q - normal * (_transposed(normal) @ q)]

    r, mirrors = iterate(steps, reflect, matrix, matrix)
    kept = rows if full else steps
    unit = eye(g, rows, kept).like(r).op("Expand", g.ints([*g.sizes(r.value)[:-2], rows, kept]))
    return iterate(steps, gather, unit)[0], Term(g, part(g, where(row <= column, r, 0).value, -2, 0, kept))


def _adjoint(node: Node, matrix: Term) -> Term:
    return _transposed(matrix) if node.attr("adjoint", False) else matrix


@tensorflow_op("MatrixSolve", "BatchMatrixSolve")
def solve(g: Builder, node: Node, matrix: Value, right: Value) -> Value:
    return g.cast(_solve(_adjoint(node, square(g, matrix)), wide(g, right)).value, g.dtype(right))


@tensorflow_op("MatrixInverse", "BatchMatrixInverse")
def inverse(g: Builder, node: Node, matrix: Value) -> Value:
    a = _adjoint(node, square(g, matrix))
    return g.cast(_solve(a, _identity(a, size_of(a, -1))).value, g.dtype(matrix))


@tensorflow_op("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(g: Builder, node: Node, matrix: Value, right: Value) -> Value:
    a, lower = _adjoint(node, square(g, matrix)), node.attr("lower", True) != node.attr("adjoint", False)
    a = _checked(a, _SINGULAR, diagonal_of(a) != 0)
    return g.cast(_substitute(a, wide(g, right), lower=lower).value, g.dtype(right))


@tensorflow_op("BandedTriangularSolve")
def banded_solve(g: Builder, node: Node, bands: Value, right: Value) -> Value:
    count, size = int(g.require(g.ints([g.size(bands, -2)]), "the number of bands").item()), g.size(bands, -1)
    band = Band(1 - count, 0, "LEFT_RIGHT") if node.attr("lower", True) else Band(0, count - 1, "LEFT_RIGHT")
    packed = g.op("Squeeze", bands, [-2]) if count == 1 else bands
    return triangular_solve(g, node, band.unpack(g, packed, size, size), right)


@tensorflow_op("TridiagonalSolve")
def tridiagonal_solve(g: Builder, node: Node, bands: Value, right: Value) -> Value:
    node.ignore("partial_pivoting")
    node.choice("perturb_singular", False)
    size = g.size(bands, -1)
    matrix = Band(-1, 1, "LEFT_RIGHT").unpack(g, bands, size, size)
    return g.cast(_solve(wide(g, matrix), wide(g, right)).value, g.dtype(right))


@tensorflow_op("Cholesky", "BatchCholesky")
def cholesky(g: Builder, node: Node, matrix: Value) -> Value:
    return g.cast(_cholesky(square(g, matrix)).value, g.dtype(matrix))


@tensorflow_op("Lu")
def lu(g: Builder, node: Node, matrix: Value) -> list[Value]:
    both, order = _invertible_lu(square(g, matrix))
    order = order.op("Squeeze", [-1]).cast(node.attr("output_idx_type", np.int32))
    return [both.cast(g.dtype(matrix)).value, order.value]


@tensorflow_op("Qr")
def qr(g: Builder, node: Node, matrix: Value) -> list[Value]:
    return [x.cast(g.dtype(matrix)).value for x in _qr(wide(g, matrix), full=node.attr("full_matrices", False))]


@tensorflow_op("MatrixSolveLs", "BatchMatrixSolveLs")
def least_squares(g: Builder, node: Node, matrix: Value, right: Value, penalty: Value) -> Value:
    """The solution of least norm. Only the fast form has the penalty, and without one the rank must be full."""
    a, b, fast = wide(g, matrix), wide(g, right), node.attr("fast", True)

    def triangle(tall: Term) -> Term:
        """R, where R'R is the matrix of the normal equations."""
        if fast:
            return _transposed(_cholesky(_transposed(tall) @ tall + _identity(tall, size_of(tall, -1)) * penalty))
        r = _qr(tall, full=False)[1]
        pivots = abs(diagonal_of(r))
        floor = pivots.op("ReduceMax", [-1]) * (4 * float(limits(g.dtype(matrix)).eps))
        return _checked(r, "the matrix is not of full rank", pivots > floor)

    def normal(r: Term, y: Term) -> Term:
        return _substitute(r, _substitute(_transposed(r), y, lower=True), lower=False)

    def refined(solve: Callable[[Term], Term]) -> list[Value]:
        """The normal equations square the condition number, and a second pass over the residual makes up for that."""
        x = solve(b)
        return [(x if fast else x + solve(b - a @ x)).value]

    def overdetermined() -> list[Value]:
        r = triangle(a)
        return refined(lambda y: normal(r, _transposed(a) @ y))

    def underdetermined() -> list[Value]:
        r = triangle(_transposed(a))
        return refined(lambda y: _transposed(a) @ normal(r, y))

    tall = g.op("GreaterOrEqual", g.ints([size_of(a, -2)]), size_of(a, -1))
    return g.cast(cond(g, tall, overdetermined, underdetermined)[0], g.dtype(right))


@tensorflow_op("LogMatrixDeterminant")
def log_determinant(g: Builder, node: Node, matrix: Value) -> list[Value]:
    sign, pivots = signed_pivots(g, matrix)
    sign = sign * pivots.op("Sign").op("ReduceProd", [-1], keepdims=0)
    return [x.cast(g.dtype(matrix)).value for x in (sign, abs(pivots).op("Log").op("ReduceSum", [-1], keepdims=0))]
