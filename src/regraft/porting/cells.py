"""An LSTM or a GRU that is written out step by step, as the one recurrent layer that it is.

Its gates are known by what is done with them, so their order does not matter, nor whether the weights are one matrix
or eight. Fixed steps are added to the side that put the weights in the form of ONNX's op.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from regraft.core.gates import ONNX_GATES
from regraft.porting.kernel_layers import product_layer, recurrent_terms
from regraft.porting.layers import Layer, weights_of
from regraft.porting.side import MOVES, Side, moved
from regraft.runtime.tracing.step_graph import Step

_SQUASHING = ("HardSigmoid", "Sigmoid")
_NEARBY = 24  # steps, from a layer's input back to the same layer one iteration earlier


class _NoCell(Exception):
    """The steps are not those of a gate."""


@dataclass
class _Gate:
    """The fixed tensors that a gate adds up: (units, inputs) for `x` and for `h`, and biases. `late` ones are reset."""

    x: list[str] = field(default_factory=list)
    h: list[str] = field(default_factory=list)
    biases: list[str] = field(default_factory=list)
    late: list[str] = field(default_factory=list)
    constant: float = 0
    reset: tuple[str, int] | None = None


def find_cells(side: Side) -> list[Layer]:
    """One layer for each, however many iterations it runs."""
    cells: list[Layer] = []
    known: set[str] = set()
    for step in side.graph.steps:
        if step.op != "Tanh" or not side.varies(step.output) or not side.shape(step.output):
            continue
        try:
            reader = _GateReader(side, side.shape(step.output)[-1], known)
            gates = reader.lstm(step) or reader.gru(step)
        except _NoCell:
            continue
        if gates and all(len(gate.x) == len(gate.h) == 1 for gate in gates.values()):
            cells.append(cell := _layer(side, gates, reader.units))
            known.update(weights_of(side, cell))
    return cells


def _layer(side: Side, gates: dict[str, _Gate], units: int) -> Layer:
    listed = [gates[letter] for letter in ONNX_GATES["LSTM" if "f" in gates else "GRU"]]
    zeros = side.constant(np.zeros(units, np.float32))
    first = [[*gate.biases, zeros][0] for gate in listed]
    second = [[*gate.late, *gate.biases[1:], zeros][0] for gate in listed]
    parts = [gate.x[0] for gate in listed], [gate.h[0] for gate in listed], first + second
    axis = side.constant(np.array([0]))
    inputs = ("", *(side.define("Unsqueeze", side.define("Concat", *names, axis=0), axis) for names in parts))
    weights = {weight for name in inputs for weight in side.weights_in(name)}
    reader = next(
        step
        for step in side.graph.steps
        if side.varies(step.output) and any(weights.intersection(side.weights_in(name)) for name in step.inputs)
    )
    forget = gates["f"].constant if "f" in gates else 0
    lone = tuple(name == zeros for name in second)
    return Layer("recurrent", reader, (), recurrent_terms(side, inputs), "", (), forget_bias=forget, lone_biases=lone)


class _GateReader:
    """Gates lie along the last axis. A place is a tensor, and where a gate starts in it."""

    def __init__(self, side: Side, units: int, known: set[str]) -> None:
        self._side, self._graph, self.units, self._known = side, side.graph, units, known

    def lstm(self, tanh: Step) -> dict[str, _Gate] | None:
        """If this is the tanh in `h = o * tanh(c)`, where `c = f * c + i * g`."""
        cell = self._graph.maker.get(self._origin(tanh.inputs[0], 0)[0])
        shown = [step for step in self._graph.readers(tanh.output) if step.op == "Mul"]
        if cell is None or cell.op != "Add" or not shown or any(self._graph.op(x) != "Mul" for x in cell.inputs):
            return None
        kept, written = (self._graph.maker[name].inputs for name in cell.inputs)
        if self._argument(kept, ("Tanh",)):
            kept, written = written, kept
        places = {
            "i": self._argument(written, _SQUASHING),
            "g": self._argument(written, ("Tanh",)),
            "f": self._argument(kept, _SQUASHING),
            "o": self._argument(shown[0].inputs, _SQUASHING),
        }
        return {letter: self._gate(place) for letter, place in places.items()}

    def gru(self, tanh: Step) -> dict[str, _Gate] | None:
        """If this is the tanh in `n = tanh(x + r * h)`, which is then mixed with the state by `z`."""
        new = self._gate((tanh.inputs[0], 0))
        readers = self._graph.readers(tanh.output)
        near = [*readers, *(step for reader in readers for step in self._graph.readers(reader.output))]
        factors = [name for step in near if step.op == "Mul" for name in step.inputs]
        factors += [x for name in factors if self._graph.op(name) == "Sub" for x in self._graph.maker[name].inputs]
        update = self._argument(tuple(factors), _SQUASHING)
        return {"n": new, "r": self._gate(new.reset), "z": self._gate(update)} if new.reset else None

    def _argument(self, names: tuple[str, ...], ops: tuple[str, ...]) -> tuple[str, int] | None:
        """The place that one of these ops reads to make one of these tensors."""
        for name, start in (self._origin(each, 0) for each in names if self._side.varies(each)):
            if self._graph.op(name) in ops:
                return self._graph.maker[name].inputs[0], start
        return None

    def _origin(self, name: str, start: int) -> tuple[str, int]:
        """The same place, before the steps that only cut the gates apart or pick an iteration."""
        side = self._side
        while side.varies(name) and self._graph.op(name) in MOVES - {"Concat"}:
            step = self._graph.maker[name]
            shape = side.shape(step.inputs[0])
            if self._graph.parents(name) != [step.inputs[0]] or not shape:
                break
            columns = {step.inputs[0]: np.broadcast_to(np.arange(shape[-1]), shape)}
            result = moved(step, step.operands(side.value, columns))[step.outputs.index(name)]
            row = result.reshape(-1, *result.shape[-1:])[:1].ravel()[start : start + self.units]
            if len(row) < self.units or np.any(np.diff(row) != 1):
                break
            name, start = step.inputs[0], int(row[0])
        return name, start

    def _gate(self, place: tuple[str, int] | None) -> _Gate:
        if place is None:
            raise _NoCell
        gate = _Gate()
        self._add(gate, *place, gate.biases)
        if len(gate.biases) + len(gate.late) > 2 or len(gate.late) > 1:
            raise _NoCell
        return gate

    def _add(self, gate: _Gate, name: str, start: int, biases: list[str]) -> None:
        side = self._side
        name, start = self._origin(name, start)
        step = self._graph.maker.get(name)
        if not side.varies(name):
            self._add_fixed(gate, name, start, biases)
        elif step and step.op == "Add":
            for each in step.inputs:
                self._add(gate, each, start, biases)
        elif step and step.op == "Mul" and not gate.reset and (reset := self._argument(step.inputs, _SQUASHING)):
            gate.reset = reset
            self._add(gate, step.inputs[bool(self._argument(step.inputs[:1], _SQUASHING))], start, gate.late)
        elif step and step.op in ("Einsum", "Gemm", "MatMul") and (layer := product_layer(side, step)):
            self._add_product(gate, layer, start, biases)
        else:
            raise _NoCell

    def _add_fixed(self, gate: _Gate, name: str, start: int, biases: list[str]) -> None:
        side = self._side
        if (number := side.scalar(name)) is not None:
            gate.constant += number
        elif len(side.weights_in(name)) == 1 and side.size(name) == side.shape(name)[-1] >= start + self.units:
            flat = side.define("Reshape", name, side.constant(np.array([-1])))
            biases.append(self._cut(flat, 0, start, self.units))
        else:
            raise _NoCell

    def _add_product(self, gate: _Gate, layer: Layer, start: int, biases: list[str]) -> None:
        side, term = self._side, layer.terms["kernel"]
        weights = set(side.weights_in(term.name))
        if len(term.shape) != 2 or weights & self._known:
            raise _NoCell
        rows = self._cut(side.define("Transpose", term.name, perm=term.axes), 0, start, self.units)
        joined = self._graph.op(layer.input) == "Concat"
        at = 0
        for part in self._graph.maker[layer.input].inputs if joined else [layer.input]:
            if self._comes_from(part, weights):
                gate.h.append(self._cut(rows, 1, at, side.shape(part)[-1]))
                others = [(0, at), (at + side.shape(part)[-1], term.form[1])]
                gate.x += [self._cut(rows, 1, low, high - low) for low, high in others if high > low]
                break
            at += side.shape(part)[-1]
        else:
            gate.x.append(rows)
        if "bias" in layer.terms:
            self._add_fixed(gate, layer.terms["bias"].name, start, biases)
            if gate.x[-1:] == [rows]:
                biases.insert(0, biases.pop())

    def _comes_from(self, name: str, weights: set[str]) -> bool:
        """Whether a tensor is the state of the cell that has these weights."""
        read = (self._side.weights_in(each) for step in self._steps_before(name) for each in step.inputs)
        return any(weights.intersection(each) for each in read)

    def _steps_before(self, name: str) -> Iterator[Step]:
        """Back to the nearest products."""
        names = {name}
        for _ in range(_NEARBY):
            steps = {self._graph.maker[each] for each in names if each in self._graph.maker}
            yield from steps
            names = {x for step in steps if not self._graph.is_layer(step) for x in self._graph.parents(step.output)}

    def _cut(self, name: str, axis: int, start: int, count: int) -> str:
        numbers = (self._side.constant(np.array([number])) for number in (start, start + count, axis))
        return self._side.define("Slice", name, *numbers)
