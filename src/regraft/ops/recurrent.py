"""LSTM, GRU and plain recurrent layers. `gates` spells the order of a weight's blocks, in `core.gates`' letters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.gates import ONNX_GATES, gate_order
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, compute
from regraft.ops.dense import dense
from regraft.ops.operands import ranked
from regraft.ops.sizes import Size, fixed
from regraft.ops.slicing import END, part


def recurrent_layer(
    g: Builder,
    xs: Value,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    *,
    gates: str,
    states: Sequence[Value | None] = (None, None),
    lengths: Value | None = None,
    peepholes: Value | None = None,
    direction: str | None = None,
    activations: Sequence[str] | None = None,
    alphas: Sequence[float] | None = None,
    betas: Sequence[float] | None = None,
    reset_after: bool = False,
) -> list[Value]:
    """An LSTM, a GRU or a plain layer, as the letters of `gates` say. It gives all steps, and then the last states.

    Shapes, `direction` and `activations` are ONNX's: time comes first, and a kernel is (directions, gates * units, in).
    `alphas` and `betas` are for those of the activations that take them.
    """
    op = next(op for op, own in ONNX_GATES.items() if sorted(own) == sorted(gates))
    units = g.shape(recurrent_kernel)[2]
    if units is None:
        raise RegraftError("the size of its weights must be known before the run")

    def reordered(weight: Value, stored: str = gates, wanted: str = ONNX_GATES[op]) -> Value:
        blocks = np.arange(len(stored) * units).reshape(-1, units)
        g.declare(weight, (None, blocks.size, None)[: g.rank(weight)])
        if stored == wanted:
            return weight
        return g.op("Gather", weight, blocks.take(gate_order(stored, wanted), axis=0).ravel(), axis=1)

    if recurrent_bias is not None:
        assert bias is not None
        bias = g.op("Concat", reordered(bias), reordered(recurrent_bias), axis=1)
    elif bias is not None:
        bias = g.op("Pad", reordered(bias), [0, 0, 0, len(gates) * units])
    lengths = None if lengths is None else g.cast(lengths, np.int32)
    peepholes = None if peepholes is None else reordered(peepholes, gates.replace("g", ""), "iof")
    inputs = (xs, reordered(kernel), reordered(recurrent_kernel), bias, lengths, *states, peepholes)
    settings = {"direction": direction, "activations": activations, "linear_before_reset": reset_after or None}
    parameters = {"activation_alpha": alphas, "activation_beta": betas}
    return g.ops(op, 3 if op == "LSTM" else 2, *inputs, hidden_size=units, **settings, **parameters)


def scan_steps(
    g: Builder, count: Size, states: Sequence[Value], step: Callable[[Value, list[Value]], Sequence[Value]]
) -> tuple[list[Value], list[Value]]:
    """`step(time, states)` gives the next states, and then any results. This gives the last states, and each result
    stacked over the `count` steps.
    """

    def iteration(values: list[Value]) -> list[Value]:
        return [g.op("Add", values[0], 1), *step(values[0], values[1:])]

    _, *made = loop(g, [g.constant(0), *states], lambda values: g.op("Less", values[0], count), iteration)
    return made[: len(states)], [g.declare(ys, (*fixed([count]), *g.shape(ys)[1:])) for ys in made[len(states) :]]


def _gate_sums(g: Builder, x: Value, h: Value, kernel: Value, bias: Value, gates: str) -> dict[str, Term]:
    y, count = dense(g, g.op("Concat", x, h, axis=-1), kernel, bias), len(gates)
    sums = g.ops("Split", count, y, axis=-1, num_outputs=count) if count > 1 else [y]
    return {gate: Term(g, total) for gate, total in zip(gates, sums, strict=True)}


def gru_cell(
    g: Builder, x: Value, h: Value, gate_kernel: Value, kernel: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    """One step, which resets before its product. It gives the reset and update gates, the candidate, and the new h."""
    reset, update = (total.op("Sigmoid") for total in _gate_sums(g, x, h, gate_kernel, gate_bias, "rz").values())
    candidate = _gate_sums(g, x, (reset * h).value, kernel, bias, "n")["n"].op("Tanh")
    return [y.value for y in (reset, update, candidate, update * h + (1 - update) * candidate)]


class LstmResults(NamedTuple):
    input_gate: Value
    cell: Value
    forget_gate: Value
    output_gate: Value
    candidate: Value
    squashed_cell: Value
    h: Value


@dataclass(frozen=True)
class LstmCell:
    """An LSTM that is spelt out, since ONNX's gives no gates and cannot clip its cell.

    `kernel` is (in + units, 4 * units). `peepholes` are those of the input, forget and output gates, or none.
    """

    kernel: Value
    bias: Value
    gates: str
    peepholes: Sequence[Value] = ()
    forget_bias: float | None = None
    clip: float = 0

    def step(self, g: Builder, x: Value, cell: Value, h: Value) -> LstmResults:
        sums = _gate_sums(g, x, h, self.kernel, self.bias, self.gates)
        peepholes = dict(zip("ifo", self.peepholes, strict=False))
        if self.forget_bias is not None:
            sums["f"] += self.forget_bias

        def gate(name: str, state: Term) -> Term:
            return (sums[name] + state * peepholes[name] if peepholes else sums[name]).op("Sigmoid")

        old = Term(g, cell)
        write, keep, candidate = gate("i", old), gate("f", old), sums["g"].op("Tanh")
        new = candidate * write + old * keep
        new = new.op("Clip", -self.clip, self.clip) if self.clip > 0 else new
        show, squashed = gate("o", new), new.op("Tanh")
        return LstmResults(*(y.value for y in (write, new, keep, show, candidate, squashed, squashed * show)))

    def scan(self, g: Builder, xs: Value, cell: Value, h: Value, steps: Size) -> list[Value]:
        """A loop finds the states. From them, the results of all steps follow at once. Those past `steps` are zeros."""
        xs, first = ranked(g, xs, 3), [ranked(g, cell, 2), ranked(g, h, 2)]

        def iteration(state: list[Value]) -> list[Value]:
            time, cell, h, *histories = state
            results = self.step(g, g.op("Gather", xs, time), cell, h)
            now = [g.declare(y, g.shape(old)) for y, old in zip((results.cell, results.h), first, strict=True)]
            pairs = zip(histories, now, strict=True)
            grown = [g.op("Concat", past, g.op("Unsqueeze", y, [0]), axis=0) for past, y in pairs]
            return [g.op("Add", time, 1), *now, *grown]

        start = [g.constant(0), *first, *(g.op("Unsqueeze", state, [0]) for state in first)]
        cells, hs = loop(g, start, lambda state: g.op("Less", state[0], steps), iteration)[3:]
        results = self.step(g, *(part(g, x, 0, 0, steps) for x in (xs, cells, hs)))
        results = results._replace(cell=part(g, cells, 0, 1, END), h=part(g, hs, 0, 1, END))
        idle = compute(g, lambda whole, steps: whole - steps, g.size(xs, 0), steps)
        padded = results if idle == 0 else [g.op("Pad", y, g.ints([0, 0, 0, idle, 0, 0])) for y in results]
        return [g.declare(y, (g.shape(xs)[0], *g.shape(cell))) for y in padded]
