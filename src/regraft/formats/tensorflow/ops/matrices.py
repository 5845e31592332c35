"""Diagonals and bands. Diagonal k lies k cells to the right of the main one."""

from dataclasses import dataclass
from typing import Any

from regraft.core.dataflow import Node
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain, smaller, term, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import integers
from regraft.ops.shapes import count_to, reshape
from regraft.ops.sizes import Size, number, product


def grid(g: Builder, rows: Size, columns: Size) -> tuple[Term, Term]:
    return Term(g, count_to(g, rows)).op("Unsqueeze", [1]), Term(g, count_to(g, columns))


def _zero(g: Builder, like: Value) -> Value:
    return g.constant(0, g.dtype(like))


@tensorflow_op("BatchMatrixBandPart", "MatrixBandPart")
def band_part(g: Builder, node: Node, x: Value, lower: Value, upper: Value) -> Value:
    """A negative count keeps the whole triangle."""
    for count, is_upper in ((number(g, lower), True), (number(g, upper), False)):
        if not isinstance(count, int):
            count = compute(g, lambda count, size: where(count < 0, size, count), count, g.op("Size", x))
        elif count < 0:
            continue
        x = g.op("Trilu", x, g.op("Mul", g.constant(-1 if is_upper else 1), count), upper=is_upper)
    return x


@dataclass(frozen=True)
class Band:
    """Diagonals `low` to `high`, packed as rows from the highest down. `align` places those that are short."""

    low: int
    high: int
    align: str

    @classmethod
    def of(cls, g: Builder, node: Node, k: Value | None) -> "Band":
        ends = [0] if k is None else integers(g, k, "the diagonals")
        aligns = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
        return cls(ends[0], ends[-1], node.choice("align", *aligns) if node.op.endswith("V3") else "LEFT_LEFT")

    def longest(self, rows: Any, columns: Any) -> Any:
        return smaller(rows + min(self.high, 0), columns - max(self.low, 0))

    def offset(self, k: Term, rows: Any, columns: Any) -> Any:
        spare = self.longest(rows, columns) - smaller(rows + smaller(k, 0), columns - larger(k, 0))
        above, below = (int(side == "RIGHT") for side in self.align.split("_"))
        return where(k > 0, spare * above, spare * below)

    def unpack(self, g: Builder, packed: Value, rows: Size, columns: Size, otherwise: Value) -> Value:
        (row, column), shape = grid(g, rows, columns), g.sizes(packed)
        k, own = column - row, 1 if self.low == self.high else 2
        inside = (k >= self.low) & (k <= self.high)
        cell = (self.high - k) * shape[-1] + smaller(row, column) + self.offset(k, term(g, rows), term(g, columns))
        flat = reshape(g, packed, [*shape[:-own], product(g, shape[-own:])])
        return g.op("Where", inside.value, g.op("Gather", flat, where(inside, cell, 0).value, axis=-1), otherwise)


@tensorflow_op("BatchMatrixDiag", "MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_from_diagonals(g: Builder, node: Node, packed: Value, *operands: Value) -> Value:
    """With no size given the matrix is square. With one, the other is the least that will do."""
    band, length = Band.of(g, node, operands[0] if operands else None), term(g, g.size(packed, -1))
    rows, columns = (term(g, number(g, n)) for n in operands[1:3]) if operands else (-1, -1)
    least = length - min(band.high, 0), length + max(band.low, 0)
    rows, columns = (
        plain(where(own < 0, where(other < 0, larger(*least), fewest), own))
        for own, other, fewest in ((rows, columns, least[0]), (columns, rows, least[1]))
    )
    return band.unpack(g, packed, rows, columns, operands[3] if operands else _zero(g, packed))


@tensorflow_op("BatchMatrixSetDiag", "MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(g: Builder, node: Node, x: Value, packed: Value, k: Value | None = None) -> Value:
    return Band.of(g, node, k).unpack(g, packed, g.size(x, -2), g.size(x, -1), x)


@tensorflow_op("BatchMatrixDiagPart", "MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonals(g: Builder, node: Node, x: Value, ends: Value | None = None, padding: Value | None = None) -> Value:
    band, (*outer, height, width) = Band.of(g, node, ends), g.sizes(x)
    rows, columns = term(g, height), term(g, width)
    index, step = grid(g, band.high - band.low + 1, plain(band.longest(rows, columns)))
    k = band.high - index
    along = step - band.offset(k, rows, columns)
    row, column = along - smaller(k, 0), along + larger(k, 0)
    inside = (along >= 0) & (row < rows) & (column < columns)
    flat = reshape(g, x, [*outer, product(g, [height, width])])
    y = g.op("Gather", flat, where(inside, row * columns + column, 0).value, axis=-1)
    return g.op("Squeeze", y, [-2]) if band.low == band.high else g.op("Where", inside.value, y, padding)


@tensorflow_op("Diag")
def tensor_from_diagonal(g: Builder, node: Node, x: Value) -> Value:
    shape = g.sizes(x)
    row, column = grid(g, *[product(g, shape)] * 2)
    return reshape(g, g.op("Where", (row == column).value, g.op("Reshape", x, [-1]), _zero(g, x)), shape * 2)


@tensorflow_op("DiagPart")
def tensor_diagonal(g: Builder, node: Node, x: Value) -> Value:
    shape = g.sizes(x)[: g.rank(x) // 2]
    return reshape(g, diagonals(g, node, reshape(g, x, [product(g, shape)] * 2)), shape)


@tensorflow_op("TridiagonalMatMul")
def tridiagonal_product(g: Builder, node: Node, above: Value, main: Value, below: Value, x: Value) -> Value:
    size = g.size(x, -2)
    bands = g.op("Concat", above, main, below, axis=-2)
    return g.op("MatMul", Band(-1, 1, "LEFT_RIGHT").unpack(g, bands, size, size, _zero(g, x)), x)
