"""Cells with the same weights, each of which takes the states of the one before it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from regraft.formats.torch_source.recurrences.cells import Cell, CellFinder
from regraft.graph.builder import Builder
from regraft.graph.common import Value, layer_of, made_by, shape_of, subgraphs


class Chain:
    def __init__(self, finder: CellFinder, cells: list[Cell]) -> None:
        self._finder, self._cells = finder, cells
        self._steps = {cell.after[0]: step for step, cell in enumerate(cells)}
        self._results: list[Value] = []

    def replace(self, g: Builder, node: ir.Node, *inputs: Value) -> list[Value] | None:
        """A rule for the nodes that make each h, and the last c."""
        (made, *_), first, last = node.outputs, self._cells[0], self._cells[-1]
        if made not in self._steps and made not in last.after:
            return None
        if not self._results:
            xs, name = _stacked(self._finder, g, [cell.x for cell in self._cells]), layer_of(node).name
            self._results = self._finder.layer(g, first, name.rpartition("/")[0] or name, xs, first.before)
        if made not in self._steps:
            return [g.op("Squeeze", self._results[2], [0])]
        if self._steps[made] == 0:
            self._results[0] = g.op("Squeeze", self._results[0], [1])
        return [g.op("Gather", self._results[0], self._steps[made])]


def first_chain(finder: CellFinder, graph: ir.Graph) -> Chain | None:
    """The one that starts first, which is the lowest layer of a stack."""
    chains: dict[Value, list[list[Cell]]] = defaultdict(list)  # by their last h so far
    every: list[list[Cell]] = []
    for node in graph:
        for cell in finder.cells(node.outputs[0], ("LSTM", "GRU")) if node.op_type in ("Add", "Mul") else ():
            chain = next((chain for chain in chains[cell.before[0]] if _follows(cell, chain[-1])), [])
            every += [] if chain else [chain]
            chain.append(replace(cell, weights=chain[0].weights) if chain else cell)  # one copy of them is enough
            chains[cell.after[0]].append(chain)
    return next((Chain(finder, chain) for chain in every if chain[1:] and not _feeds_itself(chain)), None)


def _follows(cell: Cell, last: Cell) -> bool:
    """The layer gives only its last c, so any other may be read only by its own cell and by the next."""
    is_private = all(len(c.uses()) == 2 and not c.is_graph_output() for c in last.after[1:])
    return last.after == cell.before and is_private and last.is_like(cell)


def _feeds_itself(chain: Sequence[Cell]) -> bool:
    """As a decoder does, whose next input is made from its last output."""
    seen, waiting = set[Value](), [cell.x for cell in chain]
    while waiting:
        if (value := waiting.pop()) not in seen and (node := value.producer()) is not None:
            seen.add(value)
            readers = [node, *(inner for body in subgraphs(node) for inner in body.all_nodes())]
            waiting += [x for reader in readers for x in reader.inputs if x is not None]
    return any(state in seen for cell in chain for state in cell.after)


def _stacked(finder: CellFinder, g: Builder, xs: Sequence[Value]) -> Value:
    """(steps, batch, features). If the steps were cut from one tensor, it is that."""
    cuts = [_cut_from(finder, x) for x in xs]
    if cuts[0] is not None and (shape := shape_of(whole := cuts[0][0])) and len(shape) == 3:
        axis = cuts[0][1] % 3
        if axis < 2 and shape[axis] == len(xs) and cuts == [(whole, cuts[0][1], step) for step in range(len(xs))]:
            return g.transpose(whole, [1, 0, 2]) if axis else whole
    return g.op("Concat", *(g.op("Unsqueeze", x, [0]) for x in xs), axis=0)


def _cut_from(finder: CellFinder, x: Value) -> tuple[Value, int, int | None] | None:
    """The tensor, the axis and the index."""
    node = made_by(x, "Gather", "Squeeze")
    given = finder.known(node.inputs[1]) if node and node.inputs[1:] else None
    if node is None or given is None or given.size != 1 or (source := node.inputs[0]) is None:
        return None
    if node.op_type == "Gather":
        return source, node.attributes.get_int("axis", 0) or 0, given.item()
    split = made_by(source, "Split")
    if split is None or split.inputs[0] is None or split.attributes.get_int("axis", 0) != given.item():
        return None
    return split.inputs[0], given.item(), source.index()
