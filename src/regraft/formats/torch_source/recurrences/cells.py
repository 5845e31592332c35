"""Recognise one step of a recurrent layer by its arithmetic, however its weights are split or joined."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.formats.torch_source.idioms.patterns import Found, Pattern, matches
from regraft.formats.torch_source.value_facts import Facts
from regraft.graph.builder import Builder
from regraft.graph.common import Value, made_by, shape_of

_MEMORY = ("=", "memory", ("Add", ("Mul", ("Sigmoid", "f"), "c"), ("Mul", ("Sigmoid", "i"), ("Tanh", "g"))))
_CANDIDATE = ("Tanh", ("Add", "n", ("Mul", ("Sigmoid", "r"), "m")))
# The gates are listed in ONNX's order. A GRU's candidate has one sum of the input, n, and one of the state, m.
_CELLS: dict[str, tuple[Pattern, str]] = {
    "LSTM": (("Mul", ("Sigmoid", "o"), ("Tanh", _MEMORY)), "iofg"),
    "GRU": (("Add", ("Mul", ("=", "kept", ("Sigmoid", "z")), "h"), ("Mul", ("Sub", 1, "kept"), _CANDIDATE)), "zrnm"),
    "RNN": (("Tanh", "a"), "a"),
}


@dataclass(frozen=True)
class Affine:
    """The sum of `x @ kernels[x]` over its inputs, and `bias`."""

    kernels: dict[Value, Array]
    bias: Array

    def columns(self, start: int, stop: int) -> "Affine":
        return Affine({x: kernel[:, start:stop] for x, kernel in self.kernels.items()}, self.bias[start:stop])


@dataclass(frozen=True)
class Cell:
    """It reads `x` and the states `before`, and gives the states `after`: h, and an LSTM's c.

    `weights` are ONNX's W, R and B, for one direction.
    """

    op: str
    x: Value
    before: list[Value]
    after: list[Value]
    weights: list[Array]

    def is_like(self, other: "Cell") -> bool:
        return self.op == other.op and all(map(np.array_equal, self.weights, other.weights))


class CellFinder(Facts):
    def __init__(self, graph: ir.Graph) -> None:
        super().__init__(graph)
        self._weights: dict[object, list[Value]] = {}
        self.uncut: dict[Value, Value] = {}  # a layer's first steps, and all its steps, of which the others are zeros

    def cells(self, h: Value, ops: Sequence[str] = tuple(_CELLS)) -> Iterator[Cell]:
        """Each way to read `h` as a step's result. Only the caller can tell which of two inputs is the state."""
        for op in ops:
            pattern, gates = _CELLS[op]
            for found in matches(self, pattern, h, {}):
                sums = [total for gate in gates if (total := self._affine(found[gate])) is not None]
                inputs = list(dict.fromkeys(x for total in sums for x in total.kernels))
                if len(sums) == len(gates) and len(inputs) == 2:
                    readings = (_cell(op, found, sums, x, state, h) for x, state in (inputs, inputs[::-1]))
                    yield from (cell for cell in readings if cell is not None)

    def layer(
        self, g: Builder, cell: Cell, name: str, xs: Value, start: Sequence[Value], lengths: Value | None = None
    ) -> list[Value]:
        """The op for all steps. Layers with equal weights share them, as they did in the source."""
        made = [g.weight(Tensor.of(w[None]), f"{name}/{key}") for key, w in zip("WRB", cell.weights, strict=True)]
        weights = self._weights.setdefault(tuple(hashlib.sha256(w.tobytes()).digest() for w in cell.weights), made)
        states = [None if self.is_filled(state, 0) else g.op("Unsqueeze", state, [0]) for state in start]
        settings = {"hidden_size": cell.weights[1].shape[1], "linear_before_reset": cell.op == "GRU" or None}
        with g.layer(name, cell.op):
            return g.ops(cell.op, 1 + len(states), xs, *weights, lengths, *states, **settings)

    def _array_of(self, value: Value | None) -> Array | None:
        stored = self.stored(value)
        return None if stored is None else stored.tensor.numpy()

    def _affine(self, value: Value) -> Affine | None:
        """For a matrix with one row for each example."""
        node, shape = value.producer(), shape_of(value) or ()
        if node is None or len(shape) != 2 or not (width := shape[1]) or (first := node.inputs[:1]) in ((), (None,)):
            return None
        if node.op_type in ("MatMul", "Gemm"):
            return self._product(node, width)
        if node.op_type == "Add":
            return _sum([self._term(x, width) for x in node.inputs])
        start = self._first_column(node, value)
        whole = None if start is None or first[0] is None else self._affine(first[0])
        return None if whole is None or start is None else whole.columns(start, start + width)

    def _term(self, value: Value | None, width: int) -> Affine | None:
        if (array := self._array_of(value)) is not None:
            is_row = array.size in (1, width) and array.shape[-1:] in ((), (array.size,))
            return Affine({}, np.broadcast_to(array.ravel(), width)) if is_row else None
        total = None if value is None else self._affine(value)
        return total if total is not None and len(total.bias) == width else None

    def _product(self, node: ir.Node, width: int) -> Affine | None:
        x, kernel, settings = node.inputs[0], self._array_of(node.inputs[1]), node.attributes
        scaled = any(settings.get_float(key, 1) != 1 for key in ("alpha", "beta"))
        if x is None or kernel is None or kernel.ndim != 2 or scaled or settings.get_int("transA"):
            return None
        kernel, join = kernel.T if settings.get_int("transB") else kernel, made_by(x, "Concat")
        parts = [part for part in join.inputs if part] if join and join.attributes.get_int("axis") in (1, -1) else [x]
        sizes = [(shape_of(part) or (None,))[-1] or 0 for part in parts] if parts[1:] else [len(kernel)]
        if sum(sizes) != len(kernel) or len(set(parts)) < len(parts):
            return None
        kernels = dict(zip(parts, np.split(kernel, np.cumsum(sizes)[:-1]), strict=True))
        return _sum([Affine(kernels, np.zeros(width, kernel.dtype)), *(self._term(b, width) for b in node.inputs[2:])])

    def _first_column(self, node: ir.Node, part: Value) -> int | None:
        """Where `part` starts in the matrix that `node` cuts it from."""
        if node.op_type == "Split" and node.attributes.get_int("axis", 0) in (1, -1):
            widths = [(shape_of(y) or (None,))[-1] for y in node.outputs[: part.index()]]
            return None if None in widths else sum(width or 0 for width in widths)
        bounds = [self.known(x) for x in node.inputs[1:]] if node.op_type == "Slice" else []
        lists = [array.tolist() for array in bounds if array is not None]
        if len(lists) < max(len(bounds), 3) or lists[2] not in ([1], [-1]) or lists[3:] not in ([], [[1]]):
            return None
        return lists[0][0] if lists[0][0] >= 0 else None


def _sum(terms: Sequence[Affine | None]) -> Affine | None:
    given = [term for term in terms if term is not None]
    kernels = {x: kernel for term in given for x, kernel in term.kernels.items()}
    if len(given) < len(terms) or len(kernels) < sum(len(term.kernels) for term in given):
        return None
    return Affine(kernels, np.sum([term.bias for term in given], axis=0))


def _cell(op: str, found: Found, sums: list[Affine], x: Value, h: Value, result: Value) -> Cell | None:
    sides = [sums[:3], [*sums[:2], sums[3]]] if op == "GRU" else [sums, sums]
    if op == "GRU" and (found["h"] is not h or h in sums[2].kernels or x in sums[3].kernels):
        return None
    w, r = _kernel(sides[0], x), _kernel(sides[1], h)
    if w is None or r is None:
        return None
    before, after = ([h, found["c"]], [result, found["memory"]]) if op == "LSTM" else ([h], [result])
    units = r.shape[1]
    if any(len(total.bias) != units for total in sums) or not _are_batches([x, *before], units):
        return None
    bias = np.zeros(2 * len(w), w.dtype)
    bias[: len(w)] = np.concatenate([total.bias for total in sides[0]])
    if op == "GRU":
        bias[-units:] = sums[3].bias
    return Cell(op, x, before, after, [w, r, bias])


def _kernel(sums: Sequence[Affine], x: Value) -> Array | None:
    """With a row for each unit of each gate."""
    return np.concatenate([total.kernels[x] for total in sums], 1).T if all(x in it.kernels for it in sums) else None


def _are_batches(values: Sequence[Value], units: int) -> bool:
    """The input and the states are matrices, and none is one row that is spread over the others' examples."""
    x, *states = shapes = [shape_of(value) or () for value in values]
    if any(len(shape) != 2 for shape in shapes):
        return False
    return all(width == units and (rows == 1) == (x[0] == 1) for rows, width in states)
