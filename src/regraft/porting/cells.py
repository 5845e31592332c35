"""An LSTM, a GRU or a plain cell that is written out step by step, as the one recurrent layer that it is.

Its gates are known by what is done with them, so their order does not matter, nor whether the weights are one matrix
or eight. Fixed steps are added to the side that put the weights in the form of ONNX's op.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from regraft.core.gates import ONNX_GATES
from regraft.porting.kernel_layers import product_layer, recurrent_terms
from regraft.porting.layers import Layer, weights_of
from regraft.porting.side import MOVES, Side, moved
from regraft.runtime.tracing.step_graph import Step

_SQUASHING = ("HardSigmoid", "Sigmoid")
_CLIPPING = ("Clip", "Max", "Min")
_CURVES = ("Elu", "LeakyRelu", "Relu", "Softsign", "Tanh")  # of a candidate, and of an LSTM's output
_NEARBY = 24  # steps, from a layer's input back to the same layer one iteration earlier

_Place = tuple[str, int]  # a tensor, and where a gate starts along its last axis


class _NoCell(Exception):
    """The steps are not those of a gate."""


@dataclass
class _Gate:
    """The fixed tensors that a gate adds up: (units, inputs) for `x` and for `h`, and biases. `late` ones are reset.

    `state` is the tensor that `h` multiplies, and `reset` is the gate that scales it, before or after that product.
    """

    x: list[str] = field(default_factory=list)
    h: list[str] = field(default_factory=list)
    biases: list[str] = field(default_factory=list)
    late: list[str] = field(default_factory=list)
    peepholes: list[str] = field(default_factory=list)
    constant: float = 0
    state: str = ""
    reset: _Place | None = None


def find_cells(side: Side) -> list[Layer]:
    """One layer for each, however many iterations it runs."""
    cells: list[Layer] = []
    known: set[str] = set()
    for step in side.graph.steps:
        if step.op not in _CURVES or not side.varies(step.output) or not side.shape(step.output):
            continue
        try:
            reader = _GateReader(side, side.shape(step.output)[-1], known)
            gates = reader.lstm(step) or reader.gru_or_plain(step)
        except _NoCell:
            continue
        if gates and all(len(gate.x) == len(gate.h) == 1 for gate in gates.values()):
            cells.append(cell := _layer(side, gates, reader.units))
            known.update(weights_of(side, cell))
    return cells


def _layer(side: Side, gates: dict[str, _Gate], units: int) -> Layer:
    listed = [gates[letter] for order in ONNX_GATES.values() if set(order) == gates.keys() for letter in order]
    zeros = side.constant(np.zeros(units, np.float32))
    first = [[*gate.biases, zeros][0] for gate in listed]
    second = [[*gate.late, *gate.biases[1:], zeros][0] for gate in listed]

    def stacked(names: Sequence[str]) -> str:
        return side.define("Unsqueeze", side.define("Concat", *names, axis=0), side.constant(np.array([0])))

    kernels = stacked([gate.x[0] for gate in listed]), stacked([gate.h[0] for gate in listed])
    peepholes = stacked([[*gate.peepholes, zeros][0] for gate in listed[:3]])
    inputs = ("", *kernels, stacked(first + second), "", "", "", peepholes)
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
    """Reads gates of this many `units`. The weights of the cells that are `known` are not read again."""

    def __init__(self, side: Side, units: int, known: set[str]) -> None:
        self._side, self._graph, self.units, self._known = side, side.graph, units, known

    def lstm(self, curve: Step) -> dict[str, _Gate] | None:
        """If this is the tanh in `h = o * tanh(c)`, where `c = f * c + i * g`. The cell may be clipped."""
        cell = self._graph.maker.get(self._unclipped(self._origin(curve.inputs[0], 0)[0]))
        shown = [step for step in self._graph.readers(curve.output) if step.op == "Mul"]
        if cell is None or cell.op != "Add" or not shown or any(self._graph.op(x) != "Mul" for x in cell.inputs):
            return None
        kept, written = (self._graph.maker[name].inputs for name in cell.inputs)
        if self._curved(kept):
            kept, written = written, kept
        places = {
            "i": self._squashed(written),
            "g": self._curved(written),
            "f": self._squashed(kept),
            "o": self._squashed(shown[0].inputs),
        }
        return {letter: self._gate(place) for letter, place in places.items()}

    def gru_or_plain(self, curve: Step) -> dict[str, _Gate] | None:
        """If this is the tanh in `n = tanh(x + r * h)`, which `z` mixes with the state, or in `h = tanh(x + h)`."""
        new = self._gate((curve.inputs[0], 0))
        if not new.reset:
            return {"h": new} if new.state and self._curved([new.state]) else None
        readers = self._graph.readers(curve.output)
        near = [*readers, *(step for reader in readers for step in self._graph.readers(reader.output))]
        factors = [name for step in near if step.op == "Mul" for name in step.inputs]
        factors += [x for name in factors if self._graph.op(name) == "Sub" for x in self._graph.maker[name].inputs]
        return {"n": new, "r": self._gate(new.reset), "z": self._gate(self._squashed(factors))}

    def _curved(self, names: Sequence[str]) -> _Place | None:
        """The place that a tanh, or another such curve, reads to make one of these tensors."""
        return self._argument(names, lambda step: step.inputs[0] if step.op in _CURVES else "")

    def _squashed(self, names: Sequence[str]) -> _Place | None:
        """The place that a sigmoid reads to make one of these tensors."""
        return self._argument(names, lambda step: step.inputs[0] if step.op in _SQUASHING else self._hard(step))

    def _argument(self, names: Sequence[str], argument_of: Callable[[Step], str]) -> _Place | None:
        for name, start in (self._origin(each, 0) for each in names if self._side.varies(each)):
            if name in self._graph.maker and (argument := argument_of(self._graph.maker[name])):
                return argument, start
        return None

    def _hard(self, step: Step) -> str:
        """The `x` of a hard sigmoid that is written as `clip(a * x + b)`, if this step ends one."""
        name = self._unclipped(step.output)
        for op in ("Add", "Mul"):
            if step.op not in _CLIPPING or self._graph.op(name) != op or len(self._graph.parents(name)) != 1:
                return ""
            (name,) = self._graph.parents(name)
        return name

    def _unclipped(self, name: str) -> str:
        while self._graph.op(name) in _CLIPPING and len(parents := self._graph.parents(name)) == 1:
            (name,) = parents
        return name

    def _origin(self, name: str, start: int) -> _Place:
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

    def _gate(self, place: _Place | None) -> _Gate:
        if place is None:
            raise _NoCell
        gate = _Gate()
        self._add(gate, *place, gate.biases)
        if len(gate.biases) + len(gate.late) > 2 or len(gate.late) > 1 or len(gate.peepholes) > 1:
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
        elif step and step.op == "Mul" and not gate.reset and (reset := self._squashed(step.inputs)):
            gate.reset = reset
            self._add(gate, step.inputs[bool(self._squashed(step.inputs[:1]))], start, gate.late)
        elif step and step.op == "Mul" and (peephole := next(filter(side.weights_in, step.inputs), None)):
            self._add_fixed(gate, peephole, start, gate.peepholes)
        elif step and step.op in ("Einsum", "Gemm", "MatMul") and (layer := product_layer(side, step)):
            self._add_product(gate, layer, start, biases)
        else:
            raise _NoCell

    def _add_fixed(self, gate: _Gate, name: str, start: int, biases: list[str]) -> None:
        side = self._side
        if (number := side.scalar(name)) is not None:
            gate.constant += number
        elif summands := self._summands(name):
            for summand in summands:
                self._add_fixed(gate, summand, start, biases)
        elif len(side.weights_in(name)) == 1 and side.size(name) == side.shape(name)[-1] >= start + self.units:
            flat = side.define("Reshape", name, side.constant(np.array([-1])))
            biases.append(self._cut(flat, 0, start, self.units))
        else:
            raise _NoCell

    def _summands(self, name: str) -> Sequence[str]:
        """The two biases, if they are added to each other first: as two tensors, or as the two rows of one."""
        step = self._side.graph.maker.get(name)
        if step and step.op == "ReduceSum" and self._side.shape(step.inputs[0]) == (2, self._side.size(name)):
            return [self._cut(step.inputs[0], 0, row, 1) for row in (0, 1)]
        return step.inputs if step and step.op == "Add" else ()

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
                gate.state, gate.reset = part, gate.reset or self._reset_of(part)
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

    def _reset_of(self, state: str) -> _Place | None:
        """The gate in `r * h`, for a GRU that resets before its product. An LSTM's `o * tanh(c)` has none."""
        factors = self._graph.maker[state].inputs if self._graph.op(state) == "Mul" else ()
        return None if self._curved(factors) else self._squashed(factors)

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
