"""Products, diagonals and linear algebra."""

import functools

import numpy as np

from regraft.formats.keras.ops.functions.arguments import (
    axes_of,
    chosen,
    flat,
    floating,
    operand,
    promoted,
    size_of,
    tensor,
)
from regraft.formats.keras.ops.functions.graph_ops import graph_op
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops import dense
from regraft.ops.matrices import Band, band_part, eye, grid
from regraft.ops.operands import within
from regraft.ops.shapes import move_axis, reshape, swap_axes, unsqueeze
from regraft.ops.sizes import product


def _common(g: Builder, *xs: Json) -> list[Value]:
    """A constant list takes the dtype of the tensor."""
    dtype = g.dtype(promoted(g, *(x for x in xs if not isinstance(x, list)))[0].value)
    return [tensor(g, x, dtype) for x in xs]


@tf_function("linalg.matmul")
@keras_op("Matmul")
def matmul(
    g: Builder,
    a: Json,
    b: Json,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    a, b = _common(g, a, b)
    if 1 in (g.rank(a), g.rank(b)):
        return g.op("MatMul", a, b)
    return dense.matmul(g, a, b, transpose_a=transpose_a or adjoint_a, transpose_b=transpose_b or adjoint_b)


@tf_function("tensordot")
@keras_op("Tensordot")
def tensordot(g: Builder, a: Json, b: Json, axes: Json = 2) -> Value:
    a, b = _common(g, a, b)
    pairs = (list(range(-axes, 0)), list(range(axes))) if isinstance(axes, int) else axes
    return dense.tensordot(g, a, b, axes_of(g, a, pairs[0]), axes_of(g, b, pairs[1]))


def _dot(axis: int, g: Builder, x1: Json, x2: Json) -> Value:
    """The last axis of `x1` meets this axis of `x2`."""
    a, b = _common(g, x1, x2)
    return tensordot(g, a, b, [-1, max(axis, -g.rank(b))]) if g.rank(a) and g.rank(b) else g.op("Mul", a, b)


@keras_op("Kron")
def kronecker(g: Builder, x1: Json, x2: Json) -> Value:
    xs = _common(g, x1, x2)
    rank = max(map(g.rank, xs))
    a, b = (unsqueeze(g, x, range(rank - g.rank(x))) for x in xs)
    y = g.op("Mul", unsqueeze(g, a, range(1, 2 * rank, 2)), unsqueeze(g, b, range(0, 2 * rank, 2)))
    return reshape(g, y, [product(g, pair) for pair in zip(g.sizes(a), g.sizes(b), strict=True)])


@keras_op("Cross")
def cross(
    g: Builder, x1: Json, x2: Json, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    axes = [axisa, axisb, axisc] if axis is None else [axis] * 3
    a, b = (move_axis(g, x, at, -1) for x, at in zip(_common(g, x1, x2), axes, strict=False))
    chosen("the length of its vectors", (g.shape(a)[-1], g.shape(b)[-1]), (3, 3))
    return move_axis(g, dense.cross(g, a, b), -1, axes[2])


@keras_op("Diagonal")
def diagonal(g: Builder, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    pair = axes_of(g, x, [axis1, axis2])
    return Band(offset, offset).read(g, g.transpose(x, [*(n for n in range(g.rank(x)) if n not in pair), *pair]))


def _triangle(upper: bool, g: Builder, x: Value, k: int = 0) -> Term:
    row, column = grid(g, g.size(x, -2), g.size(x, -1))
    return where(column - row >= k if upper else column - row <= k, x, np.zeros((), g.dtype(x)))


def _trace(g: Builder, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return g.op("ReduceSum", diagonal(g, x, offset, axis1, axis2), [-1], keepdims=0)


def _solved(op: str, g: Builder, a: Json, b: Json, **attributes: bool) -> Value:
    """In Keras 3, `b` may be a vector."""
    a, b = _common(g, a, b)
    if g.rank(b) == g.rank(a) - 1:
        return g.op("Squeeze", graph_op(g, op, a, g.op("Unsqueeze", b, [-1]), **attributes)[0], [-1])
    return graph_op(g, op, a, b, **attributes)[0]


def _cholesky(g: Builder, x: Value, upper: bool = False) -> Value:
    (lower,) = graph_op(g, "Cholesky", x)
    return swap_axes(g, lower, -2, -1) if upper else lower


def _cholesky_solve(g: Builder, lower: Value, rhs: Json) -> list[Value]:
    half = graph_op(g, "MatrixTriangularSolve", *_common(g, lower, rhs))[0]
    return graph_op(g, "MatrixTriangularSolve", lower, half, adjoint=True)


def _distances(g: Builder, x: Value, y: Json) -> Term:
    a, b = promoted(g, x, y, real=True)
    apart = a.op("Unsqueeze", [-2]) - b.op("Unsqueeze", [-3])
    return (apart * apart).op("ReduceSum", [-1], keepdims=0).op("Sqrt")


@keras_op("Cov")
def covariance(g: Builder, x: Value) -> Term:
    """Between the rows."""
    y = floating(g, x)
    centred = y - y.op("ReduceMean", [-1])
    return Term(g, matmul(g, centred, centred, transpose_b=True)) / (operand(g, g.size(x, -1)).like(y) - 1)


@keras_op("Corrcoef")
def correlation(g: Builder, x: Value) -> Term:
    y = covariance(g, x)
    spread = Term(g, diagonal(g, y.value)).op("Sqrt")
    return y / spread / spread.op("Unsqueeze", [1])


def _identity_like(g: Builder, x: Value) -> Value:
    return eye(g, g.size(x, -2), g.size(x, -1)).cast(g.dtype(x)).op("Expand", g.op("Shape", x)).value


@keras_op("MatrixPower")
def matrix_power(g: Builder, x: Value, n: int) -> Value:
    base = graph_op(g, "MatrixInverse", x)[0] if n < 0 else x
    y = _identity_like(g, x)
    for bit in range(within("n", abs(n), 0, 1 << 31).bit_length()):
        y, base = g.op("MatMul", y, base) if abs(n) >> bit & 1 else y, g.op("MatMul", base, base)
    return y


@keras_op("CholeskyInverse")
def cholesky_inverse(g: Builder, x: Value, upper: bool = False) -> Value:
    return _cholesky_solve(g, swap_axes(g, x, -2, -1) if upper else x, _identity_like(g, x))[0]


def _op(op: str) -> Function:
    """The function takes one tensor, and the op's attributes."""
    return lambda g, x, **attributes: graph_op(g, op, floating(g, x), **attributes)


def _to_diagonals(
    g: Builder,
    x: Value,
    k: Json = 0,
    num_rows: int = -1,
    num_cols: int = -1,
    padding_value: Json = 0,
    align: str = "RIGHT_LEFT",
) -> list[Value]:
    return graph_op(g, "MatrixDiagV3", x, k, num_rows, num_cols, tensor(g, padding_value, g.dtype(x)), align=align)


tf_functions(
    {
        "einsum": lambda g, equation, inputs: dense.einsum(g, equation, *_common(g, *inputs)),
        "linalg.band_part": lambda g, x, num_lower, num_upper: band_part(
            g, tensor(g, x), size_of(g, num_lower), size_of(g, num_upper)
        ),
        "linalg.cholesky": _cholesky,
        "linalg.cholesky_solve": _cholesky_solve,
        "linalg.cross": lambda g, a, b: cross(g, a, b),
        "linalg.det": _op("MatrixDeterminant"),
        "linalg.diag": _to_diagonals,
        "linalg.diag_part": lambda g, x, k=0, padding_value=0, align="RIGHT_LEFT": graph_op(
            g, "MatrixDiagPartV3", x, k, tensor(g, padding_value, g.dtype(x)), align=align
        ),
        "linalg.inv": _op("MatrixInverse"),
        "linalg.logdet": lambda g, x: graph_op(g, "LogMatrixDeterminant", x)[1],
        "linalg.matvec": lambda g, a, b, transpose_a=False, adjoint_a=False: g.op(
            "Squeeze", matmul(g, a, g.op("Unsqueeze", _common(g, a, b)[1], [-1]), transpose_a or adjoint_a), [-1]
        ),
        "linalg.qr": _op("Qr"),
        "linalg.set_diag": lambda g, x, diagonal, k=0, align="RIGHT_LEFT": graph_op(
            g, "MatrixSetDiagV3", *_common(g, x, diagonal), k, align=align
        ),
        "linalg.solve": lambda g, a, rhs, **attributes: _solved("MatrixSolve", g, a, rhs, **attributes),
        "linalg.tensor_diag": lambda g, x: graph_op(g, "Diag", x),
        "linalg.tensor_diag_part": lambda g, x: graph_op(g, "DiagPart", x),
        "linalg.trace": lambda g, x: _trace(g, x, 0, -2, -1),
        "linalg.triangular_solve": lambda g, a, rhs, **attributes: _solved(
            "MatrixTriangularSolve", g, a, rhs, **attributes
        ),
        "compat.v1.nn.xw_plus_b": lambda g, x, weights, biases: dense.dense(g, *_common(g, x, weights, biases)),
    }
)
keras_ops(
    {
        "CDist": _distances,
        "Cholesky": _cholesky,
        "Det": _op("MatrixDeterminant"),
        "Diag": lambda g, x, k=0: Band(k, k).build(g, x) if g.rank(x) == 1 else diagonal(g, x, k),
        "Diagflat": lambda g, x, k=0: Band(k, k).build(g, flat(g, x)),
        "Dot": functools.partial(_dot, -2),
        "Einsum": lambda g, *xs, subscripts: dense.einsum(g, subscripts, *_common(g, *xs)),
        "Inner": functools.partial(_dot, -1),
        "Inv": _op("MatrixInverse"),
        "Logdet": lambda g, x: graph_op(g, "LogMatrixDeterminant", x)[1],
        "Outer": lambda g, a, b: tensordot(g, flat(g, a), flat(g, b), 0),
        "Qr": lambda g, x, mode="reduced": graph_op(g, "Qr", x, full_matrices=mode == "complete"),
        "Slogdet": _op("LogMatrixDeterminant"),
        "Solve": functools.partial(_solved, "MatrixSolve"),
        "SolveTriangular": lambda g, a, b, lower=False: _solved("MatrixTriangularSolve", g, a, b, lower=lower),
        "Trace": _trace,
        "Tril": functools.partial(_triangle, False),
        "Triu": functools.partial(_triangle, True),
        "Vdot": lambda g, a, b: tensordot(g, flat(g, a), flat(g, b), 1),
    }
)
