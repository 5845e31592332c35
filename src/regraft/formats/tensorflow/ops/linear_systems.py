"""Factorisations, linear systems and determinants. Each is a loop over the columns, in float64.

A matrix that is singular, or not positive definite where it must be, stops the run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow.ops.matrices import Band, grid
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import cond, loop
from regraft.graph.formulas import Term, compute, smaller, term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import require
from regraft.ops.operands import limits
from regraft.ops.shapes import count_to, move_axis
from regraft.ops.sizes import Size
from regraft.ops.slicing import part

_SINGULAR = "the matrix is not invertible"
_ROUNDING = 4 * float(np.finfo(np.float64).eps)


def _wide(g: Builder, x: Value) -> Term:
    return Term(g, x).cast(np.float64)


def _size(x: Term, axis: int) -> Size:
    return x.g.size(x.value, axis)


def _transposed(x: Term) -> Term:
    return Term(x.g, move_axis(x.g, x.value, -1, -2))


def _square(g: Builder, matrix: Value) -> Term:
    square = term(g, g.size(matrix, -2)) == term(g, g.size(matrix, -1))
    return _wide(g, require(g, matrix, "the matrix must be square", square))


def _checked(x: Term, message: str, *conditions: Any) -> Term:
    return Term(x.g, require(x.g, x.value, message, *conditions))


def _row(x: Term, k: Term) -> Term:
    return x.op("Gather", k.op("Unsqueeze", [0]), axis=-2)


def _column(x: Term, k: Term) -> Term:
    return x.op("Gather", k.op("Unsqueeze", [0]), axis=-1)


def _grid(x: Term) -> tuple[Term, Term]:
    return grid(x.g, _size(x, -2), _size(x, -1))


def _diagonal(x: Term) -> Term:
    """Of a matrix that is no wider than it is tall."""
    row, column = _grid(x)
    diagonal: Term = where(row == column, x, 0).op("ReduceSum", [-2], keepdims=0)
    return diagonal


def _identity(like: Term, size: Size) -> Term:
    """One for each matrix of `like`."""
    g, (row, column) = like.g, grid(like.g, size, size)
    return (row == column).like(like).op("Expand", g.ints([*g.sizes(like.value)[:-2], size, size]))


def _repeat(count: Size, step: Callable[..., Sequence[Term]], *start: Term) -> list[Term]:
    """`state = step(k, *state)` for each k below `count`. The state keeps its shapes."""
    g = start[0].g

    def body(state: list[Value]) -> list[Value]:
        after = step(*(Term(g, x) for x in state))
        shaped = (g.declare(y.value, g.shape(x.value)) for x, y in zip(start, after, strict=True))
        return [g.op("Add", state[0], 1), *shaped]

    final = loop(g, [g.constant(0), *(x.value for x in start)], lambda state: g.op("Less", state[0], count), body)
    return [Term(g, x) for x in final[1:]]


def _substitute(matrix: Term, right: Term, *, lower: bool, unit: bool = False) -> Term:
    """Solve with one triangle of `matrix`. With `unit`, its diagonal counts as ones."""
    size, row = _size(matrix, -1), _grid(matrix)[0]

    def step(done: Term, x: Term) -> list[Term]:
        k = done if lower else -done + size - 1
        column = _column(matrix, k)
        solved = _row(x, k) if unit else _row(x, k) / _row(column, k)
        return [where(row == k, solved, where(row > k if lower else row < k, x - column * solved, x))]

    g = matrix.g
    right = _checked(right, "the two sides have different numbers of rows", term(g, _size(right, -2)) == term(g, size))
    return _repeat(size, step, right.op("Expand", g.ints([*g.sizes(matrix.value)[:-2], 1, 1])))[0]


def _lu(matrix: Term) -> list[Term]:
    """Both triangles in one matrix, the row of `matrix` that each row came from, and the sign of that permutation."""
    row, column = _grid(matrix)

    def step(k: Term, both: Term, order: Term, sign: Term) -> list[Term]:
        best = where(row >= k, abs(_column(both, k)), -1).op("ArgMax", axis=-2)

        def swapped(x: Term) -> Any:
            return where(row == k, where(row == best, x, 0).op("ReduceSum", [-2]), where(row == best, _row(x, k), x))

        both = swapped(both)
        top = _row(both, k)
        factors = _column(both, k) / where(_column(top, k) == 0, 1, _column(top, k))
        below = where(column == k, factors, where(column > k, both - factors * top, both))
        return [where(row > k, below, both), swapped(order), where(best == k, sign, -sign)]

    g = matrix.g
    each = g.ints([*g.sizes(matrix.value)[:-2], 1, 1])
    ones = Term(g, g.op("Expand", g.constant(1, np.float64), each))
    return _repeat(_size(matrix, -1), step, matrix, row.like(matrix).op("Expand", each), ones)


def _invertible_lu(matrix: Term) -> tuple[Term, Term]:
    """A pivot counts as zero if it is no more than the rounding error of the products that were taken from it."""
    both, order, _ = _lu(matrix)
    row, column = _grid(both)
    taken = where(column < row, abs(both * _transposed(both)), 0).op("ReduceSum", [-1], keepdims=0)
    return _checked(both, _SINGULAR, ~(abs(_diagonal(both)) <= taken * _ROUNDING)), order


def _solve(matrix: Term, right: Term) -> Term:
    both, order = _invertible_lu(matrix)
    same = term(matrix.g, _size(right, -2)) == term(matrix.g, _size(matrix, -1))
    right = _checked(right, "the two sides have different numbers of rows", same)
    right = right.op("GatherElements", order.cast(np.int64).op("Expand", right.op("Shape")), axis=-2)
    return _substitute(both, _substitute(both, right, lower=True, unit=True), lower=False)


def _cholesky(matrix: Term) -> Term:
    row, column = _grid(matrix)

    def step(k: Term, x: Term) -> list[Term]:
        own = _column(x, k) / _row(_column(x, k), k).op("Sqrt")
        return [where(column == k, own, where(column > k, x - own * _transposed(own), x))]

    factor = where(row >= column, _repeat(_size(matrix, -1), step, matrix)[0], 0)
    return _checked(factor, "the matrix is not positive definite", _diagonal(factor) > 0)


def _qr(matrix: Term, *, full: bool) -> tuple[Term, Term]:
    """By Householder reflections, with the signs that TensorFlow's have."""
    g, (row, column) = matrix.g, _grid(matrix)
    rows = _size(matrix, -2)
    steps = compute(g, smaller, rows, _size(matrix, -1))

    def reflect(k: Term, r: Term, mirrors: Term) -> list[Term]:
        head, tail = _row(_column(r, k), k), where(row > k, _column(r, k), 0)
        rest = (tail * tail).op("ReduceSum", [-2])
        length = (head * head + rest).op("Sqrt")
        normal = where(row == k, head + where(head < 0, -length, length), tail)
        normal = where(rest > 0, normal / (normal * normal / 2).op("ReduceSum", [-2]).op("Sqrt"), 0)
        return [r - normal * (_transposed(normal) @ r), where(column == k, normal, mirrors)]

    def gather(done: Term, q: Term) -> list[Term]:
        normal = _column(mirrors, -done + steps - 1)
        return [q - normal * (_transposed(normal) @ q)]

    r, mirrors = _repeat(steps, reflect, matrix, matrix)
    kept = rows if full else steps
    unit = (row == Term(g, count_to(g, kept))).like(r).op("Expand", g.ints([*g.sizes(r.value)[:-2], rows, kept]))
    return _repeat(steps, gather, unit)[0], Term(g, part(g, where(row <= column, r, 0).value, -2, 0, kept))


def _adjoint(node: Node, matrix: Term) -> Term:
    return _transposed(matrix) if node.attr("adjoint", False) else matrix


@tensorflow_op("MatrixSolve", "BatchMatrixSolve")
def solve(g: Builder, node: Node, matrix: Value, right: Value) -> Value:
    return g.cast(_solve(_adjoint(node, _square(g, matrix)), _wide(g, right)).value, g.dtype(right))


@tensorflow_op("MatrixInverse", "BatchMatrixInverse")
def inverse(g: Builder, node: Node, matrix: Value) -> Value:
    wide = _adjoint(node, _square(g, matrix))
    return g.cast(_solve(wide, _identity(wide, _size(wide, -1))).value, g.dtype(matrix))


@tensorflow_op("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(g: Builder, node: Node, matrix: Value, right: Value) -> Value:
    wide, lower = _adjoint(node, _square(g, matrix)), node.attr("lower", True) != node.attr("adjoint", False)
    wide = _checked(wide, _SINGULAR, _diagonal(wide) != 0)
    return g.cast(_substitute(wide, _wide(g, right), lower=lower).value, g.dtype(right))


@tensorflow_op("BandedTriangularSolve")
def banded_solve(g: Builder, node: Node, bands: Value, right: Value) -> Value:
    count, size = int(g.require(g.ints([g.size(bands, -2)]), "the number of bands").item()), g.size(bands, -1)
    band = Band(1 - count, 0, "LEFT_RIGHT") if node.attr("lower", True) else Band(0, count - 1, "LEFT_RIGHT")
    packed = g.op("Squeeze", bands, [-2]) if count == 1 else bands
    return triangular_solve(g, node, band.unpack(g, packed, size, size, g.constant(0, g.dtype(bands))), right)


@tensorflow_op("TridiagonalSolve")
def tridiagonal_solve(g: Builder, node: Node, bands: Value, right: Value) -> Value:
    ignore(node, "partial_pivoting")
    node.choice("perturb_singular", False)
    size = g.size(bands, -1)
    matrix = Band(-1, 1, "LEFT_RIGHT").unpack(g, bands, size, size, g.constant(0, g.dtype(bands)))
    return g.cast(_solve(_wide(g, matrix), _wide(g, right)).value, g.dtype(right))


@tensorflow_op("Cholesky", "BatchCholesky")
def cholesky(g: Builder, node: Node, matrix: Value) -> Value:
    return g.cast(_cholesky(_square(g, matrix)).value, g.dtype(matrix))


@tensorflow_op("Lu")
def lu(g: Builder, node: Node, matrix: Value) -> list[Value]:
    both, order = _invertible_lu(_square(g, matrix))
    order = order.op("Squeeze", [-1]).cast(node.attr("output_idx_type", np.int32))
    return [both.cast(g.dtype(matrix)).value, order.value]


@tensorflow_op("Qr")
def qr(g: Builder, node: Node, matrix: Value) -> list[Value]:
    return [x.cast(g.dtype(matrix)).value for x in _qr(_wide(g, matrix), full=node.attr("full_matrices", False))]


@tensorflow_op("MatrixSolveLs", "BatchMatrixSolveLs")
def least_squares(g: Builder, node: Node, matrix: Value, right: Value, penalty: Value) -> Value:
    """The solution of least norm. Only the fast form has the penalty, and without one the rank must be full."""
    a, b, fast = _wide(g, matrix), _wide(g, right), node.attr("fast", True)

    def triangle(tall: Term) -> Term:
        """R, where R'R is the matrix of the normal equations."""
        if fast:
            return _transposed(_cholesky(_transposed(tall) @ tall + _identity(tall, _size(tall, -1)) * penalty))
        r = _qr(tall, full=False)[1]
        pivots = abs(_diagonal(r))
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

    tall = g.op("GreaterOrEqual", g.ints([_size(a, -2)]), _size(a, -1))
    return g.cast(cond(g, tall, overdetermined, underdetermined)[0], g.dtype(right))


def _pivots(g: Builder, matrix: Value) -> tuple[Term, Term]:
    both, _, sign = _lu(_square(g, matrix))
    return sign.op("Squeeze", [-2, -1]), _diagonal(both)


@tensorflow_op("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(g: Builder, node: Node, matrix: Value) -> Value:
    if g.dtype(matrix) == np.float32:  # ONNX Runtime has no other
        return g.op("Det", matrix)
    sign, pivots = _pivots(g, matrix)
    return (sign * pivots.op("ReduceProd", [-1], keepdims=0)).cast(g.dtype(matrix)).value


@tensorflow_op("LogMatrixDeterminant")
def log_determinant(g: Builder, node: Node, matrix: Value) -> list[Value]:
    sign, pivots = _pivots(g, matrix)
    sign = sign * pivots.op("Sign").op("ReduceProd", [-1], keepdims=0)
    return [x.cast(g.dtype(matrix)).value for x in (sign, abs(pivots).op("Log").op("ReduceSum", [-1], keepdims=0))]
