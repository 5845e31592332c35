"""LSTM, GRU and RNN, unrolled. ND4J writes files with its own `lstmLayer`, but cannot load them."""

from collections.abc import Callable
from dataclasses import dataclass

from regraft.core.errors import RegraftError
from regraft.core.gates import ONNX_GATES
from regraft.formats.samediff.writing.ops.elementwise import ramp
from regraft.formats.samediff.writing.ops.linear import product
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes


@dataclass(frozen=True)
class Cell:
    """One direction's weights. A step is given the input times its weights, with their bias, and the states."""

    sd: Program
    node: OnnxNode
    recurrence: Var
    bias: Var | None
    peepholes: Var | None
    activations: list[str]

    def activate(self, which: int, x: Var) -> Var:
        name = self.activations[which].lower()
        is_hard = name == "hardsigmoid" and self.node.attr("clip") is None
        if is_hard and set(self.node.attr("activations")) <= {"HardSigmoid", "Sigmoid", "Tanh", "Relu"}:
            alphas, betas = (
                set(self.node.attr("activation_alpha", [0.2])),
                set(self.node.attr("activation_beta", [0.5])),
            )
            if len(alphas) == len(betas) == 1:
                return ramp(self.sd, x, *alphas, *betas)
        if name not in ("sigmoid", "tanh", "relu"):
            raise RegraftError(f"the activation {self.activations[which]} cannot be written")
        if (limit := self.node.attr("clip")) is not None:
            x = self.sd.each("scalar_min", self.sd.each("max_scalar", x, -limit), limit)
        return self.sd.each(name, x, 0 if name == "relu" else None)

    def recur(self, h: Var) -> Var:
        y = product(self.sd, h, self.recurrence)
        return y if self.bias is None else self.sd.binary("add", y, self.bias)

    def gates(self, x: Var) -> dict[str, Var]:
        """By their letters. The candidate comes last, and peepholes have none."""
        hidden = self.recurrence.size(0)
        return dict(
            zip(ONNX_GATES[self.node.op], self.sd.split(x, -1, [hidden] * (x.size(-1) // hidden)), strict=False)
        )


def _rnn_step(cell: Cell, x: Var, h: Var) -> list[Var]:
    return [cell.activate(0, cell.sd.binary("add", x, cell.recur(h)))]


def _gru_step(cell: Cell, x: Var, h: Var) -> list[Var]:
    binary, given, recurred = cell.sd.binary, cell.gates(x), cell.gates(cell.recur(h))
    update, reset = (cell.activate(0, binary("add", given[k], recurred[k])) for k in "zr")
    if cell.node.attr("linear_before_reset"):
        past = binary("multiply", reset, recurred["n"])
    else:
        past = cell.gates(cell.recur(binary("multiply", reset, h)))["n"]
    new = cell.activate(1, binary("add", given["n"], past))
    return [binary("add", new, binary("multiply", update, binary("subtract", h, new)))]


def _lstm_step(cell: Cell, x: Var, h: Var, c: Var) -> list[Var]:
    binary = cell.sd.binary
    sums = cell.gates(binary("add", x, cell.recur(h)))

    def gate(k: str, state: Var) -> Var:
        peep = None if cell.peepholes is None else binary("multiply", state, cell.gates(cell.peepholes)[k])
        return cell.activate(0, sums[k] if peep is None else binary("add", sums[k], peep))

    kept = binary("multiply", gate("f", c), c)
    c = binary("add", kept, binary("multiply", gate("i", c), cell.activate(1, sums["g"])))
    return [binary("multiply", gate("o", c), cell.activate(2, c)), c]


_CELLS: dict[str, tuple[Callable[..., list[Var]], list[str]]] = {
    "RNN": (_rnn_step, ["Tanh"]),
    "GRU": (_gru_step, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm_step, ["Sigmoid", "Tanh", "Tanh"]),
}


@writes(*_CELLS)
def recurrent(sd: Program, node: OnnxNode, x: Var, w: Var, r: Var, *optional: Var | None) -> list[Var]:
    bias, lengths, h, c, peepholes = (*optional, *[None] * 5)[:5]
    if node.attr("layout") or node.attr("input_forget") or (node.op == "LSTM" and node.attr("clip") is not None):
        raise RegraftError("layout=1, input_forget and the clipping of an LSTM cannot be written")
    defaults, directions, runs = _CELLS[node.op][1], w.size(0), []
    activations = list(node.attr("activations", defaults * directions))
    zeros = sd.expand(sd.like(x, 0), sd.vector([sd.size(x, 1), r.size(2)]), (x.sizes[1], r.size(2)))
    for i in range(directions):
        own_bias, own_peepholes, *states = (None if v is None else _entry(sd, v, i) for v in (bias, peepholes, h, c))
        biases: list[Var | None] = [None, None] if own_bias is None else [*sd.split(own_bias, 0, [w.size(1)] * 2)]
        weights, recurrence = (sd.permute(_entry(sd, v, i), [1, 0]) for v in (w, r))
        given = product(sd, sd.regroup(x, [[0, 1], [2]]), weights)
        given = given if biases[0] is None else sd.binary("add", given, biases[0])
        cell = Cell(sd, node, recurrence, biases[1], own_peepholes, activations[i * len(defaults) :])
        start = [state or zeros for state in states[: 1 + (node.op == "LSTM")]]
        backwards = i == 1 or node.attr("direction") == "reverse"
        runs.append(_unrolled(cell, sd.reshape(given, [x.size(0), None, w.size(1)]), start, lengths, backwards))
    return [_stack(sd, list(parts), 0 if k else 1) for k, parts in enumerate(zip(*runs, strict=True))]


def _unrolled(cell: Cell, xs: Var, states: list[Var], lengths: Var | None, backwards: bool) -> list[Var]:
    """Every step's output, and then the last states. Past its length, a sequence gives zeros and keeps its states."""
    sd, outputs = cell.sd, {}
    for t in range(xs.size(0))[:: -1 if backwards else 1]:
        new = _CELLS[cell.node.op][0](cell, _entry(sd, xs, t), *states)
        outputs[t] = new[0]
        if lengths is not None:
            live = sd.unsqueeze(sd.binary("greater", lengths, t), [1])
            outputs[t] = sd.select(live, new[0], sd.like(xs, 0))
            new = [sd.select(live, *pair) for pair in zip(new, states, strict=True)]
        states = new
    return [_stack(sd, [outputs[t] for t in sorted(outputs)], 0), *states]


def _entry(sd: Program, x: Var, i: int) -> Var:
    return sd.squeeze(sd.slice(x, {0: (i, 1)}), [0])


def _stack(sd: Program, xs: list[Var], axis: int) -> Var:
    return sd.concat([sd.unsqueeze(x, [axis]) for x in xs], axis)
