"""Diagonals and bands. Diagonal k lies k cells to the right of the main one."""

from dataclasses import dataclass

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain, smaller, term, where
from regraft.ops.shapes import count_to, reshape
from regraft.ops.sizes import Size, number, product


def grid(g: Builder, rows: Size, columns: Size) -> tuple[Term, Term]:
    return Term(g, count_to(g, rows)).op("Unsqueeze", [1]), Term(g, count_to(g, columns))


def eye(g: Builder, rows: Size, columns: Size, k: int = 0) -> Term:
    """Booleans, which are true on diagonal `k`."""
    row, column = grid(g, rows, columns)
    return (row + k if k else row) == column


def band_part(g: Builder, x: Value, lower: int | Value, upper: int | Value) -> Value:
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

    low: int = 0
    high: int = 0
    align: str = "LEFT_LEFT"

    def _longest(self, rows: Term | int, columns: Term | int) -> Term | int:
        longest: Term | int = smaller(rows + min(self.high, 0), columns - max(self.low, 0))
        return longest

    def _offset(self, k: Term, rows: Term | int, columns: Term | int) -> Term:
        spare = self._longest(rows, columns) - smaller(rows + smaller(k, 0), columns - larger(k, 0))
        above, below = (int(side == "RIGHT") for side in self.align.split("_"))
        return where(k > 0, spare * above, spare * below)

    def unpack(self, g: Builder, packed: Value, rows: Size, columns: Size, otherwise: Value | None = None) -> Value:
        """A matrix with these diagonals, and elsewhere `otherwise` or zeros."""
        (row, column), shape = grid(g, rows, columns), g.sizes(packed)
        k, own = column - row, 1 if self.low == self.high else 2
        inside = (k >= self.low) & (k <= self.high)
        cell = (self.high - k) * shape[-1] + smaller(row, column) + self._offset(k, term(g, rows), term(g, columns))
        flat = reshape(g, packed, [*shape[:-own], product(g, shape[-own:])])
        return where(inside, g.op("Gather", flat, where(inside, cell, 0).value, axis=-1), otherwise or 0).value

    def build(self, g: Builder, packed: Value, rows: Size = -1, columns: Size = -1, fill: Value | None = None) -> Value:
        """With no size given the matrix is square. With one, the other is the least that will do."""
        length, height, width = (term(g, n) for n in (g.size(packed, -1), number(g, rows), number(g, columns)))
        least = length - min(self.high, 0), length + max(self.low, 0)
        rows, columns = (
            plain(where(own < 0, where(other < 0, larger(*least), fewest), own))
            for own, other, fewest in ((height, width, least[0]), (width, height, least[1]))
        )
        return self.unpack(g, packed, rows, columns, fill)

    def write(self, g: Builder, x: Value, packed: Value) -> Value:
        return self.unpack(g, packed, g.size(x, -2), g.size(x, -1), x)

    def read(self, g: Builder, x: Value, padding: Value | None = None) -> Value:
        *outer, height, width = g.sizes(x)
        rows, columns = term(g, height), term(g, width)
        index, step = grid(g, self.high - self.low + 1, plain(self._longest(rows, columns)))
        k = self.high - index
        along = step - self._offset(k, rows, columns)
        row, column = along - smaller(k, 0), along + larger(k, 0)
        inside = (along >= 0) & (row < rows) & (column < columns)
        flat = reshape(g, x, [*outer, product(g, [height, width])])
        y = g.op("Gather", flat, where(inside, row * columns + column, 0).value, axis=-1)
        return g.op("Squeeze", y, [-2]) if self.low == self.high else g.op("Where", inside.value, y, padding)


def tensor_from_diagonal(g: Builder, x: Value) -> Value:
    shape = g.sizes(x)
    row, column = grid(g, *[product(g, shape)] * 2)
    return reshape(g, where(row == column, g.op("Reshape", x, [-1]), 0).value, shape * 2)


def tensor_diagonal(g: Builder, x: Value) -> Value:
    shape = g.sizes(x)[: g.rank(x) // 2]
    return reshape(g, Band().read(g, reshape(g, x, [product(g, shape)] * 2)), shape)
