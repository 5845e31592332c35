"""The fused RNN. One vector holds the kernels of every layer and direction, and then all their biases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from regraft.core.dataflow import Node
from regraft.core.gates import PYTORCH_GATES
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import flag, integer, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value, made_by
from regraft.ops.joining import stack
from regraft.ops.operands import ranked, within
from regraft.ops.recurrent import LstmCell, recurrent_layer, scan_steps
from regraft.ops.shapes import reshape
from regraft.ops.slicing import part, reverse

_MODES = {"lstm": "LSTM", "gru": "GRU", "rnn_relu": "RNN", "rnn_tanh": "RNN"}  # the gates are in cuDNN's order

mxnet_op.ignore("p|lstm_state_clip_nan", "RNN")


@dataclass(frozen=True)
class _Stack:
    """`ways` is the number of directions, and `projected` the size of an LSTM's projection, or 0."""

    mode: str
    layers: int
    ways: int
    units: int
    projected: int

    @property
    def gates(self) -> str:
        return PYTORCH_GATES[_MODES[self.mode]]

    @property
    def width(self) -> int:
        return self.projected or self.units


@mxnet_op("RNN")
def fused_rnn(g: Builder, node: Node, x: Value, parameters: Value, *states: Value) -> list[Value]:
    for name in ("lstm_state_clip_min", "lstm_state_clip_max"):  # these, and lengths, run only in cuDNN
        node.choice(name, None)
    node.choice("use_sequence_length", False)
    rnn = _Stack(
        mode=node.choice("mode", *_MODES),
        layers=within("num_layers", integer(node, "num_layers"), 1, 1024),
        ways=1 + flag(node, "bidirectional"),
        units=integer(node, "state_size"),
        projected=node.attr("projection_size", None) or 0,
    )
    need(len(states) == 2 if rnn.mode == "lstm" else len(states) == 1 and not rnn.projected, "its states do not fit")
    x, count = ranked(g, x, 3), rnn.layers * rnn.ways
    for state, size in zip(states, (rnn.width, rnn.units), strict=False):
        g.declare(state, (count, g.shape(x)[1], size))
    cells, finals = _cell_weights(g, rnn, x, parameters), []
    for first in range(0, count, rnn.ways):
        own, starts = cells[first : first + rnn.ways], [part(g, state, 0, first, first + rnn.ways) for state in states]
        x, *last = _projected_layer(g, x, own, starts) if rnn.projected else _layer(g, rnn, x, own, starts)
        finals.append(last)
    return [x, *(g.op("Concat", *state, axis=0) for state in zip(*finals, strict=True) if flag(node, "state_outputs"))]


def _layer(g: Builder, rnn: _Stack, x: Value, cells: list[list[Value]], starts: list[Value]) -> list[Value]:
    steps, *last = recurrent_layer(
        g,
        x,
        *(stack(g, weights, axis=0) for weights in zip(*cells, strict=True)),
        gates=rnn.gates,
        states=starts,
        direction="bidirectional" if rnn.ways == 2 else None,
        activations=["Relu"] * rnn.ways if rnn.mode == "rnn_relu" else None,
        reset_after=rnn.mode == "gru",
    )
    if rnn.ways == 1:
        return [g.op("Squeeze", steps, [1]), *last]
    return [g.op("Reshape", g.transpose(steps, [0, 2, 1, 3]), [0, 0, 2 * rnn.units]), *last]


def _cell_weights(g: Builder, rnn: _Stack, x: Value, vector: Value) -> list[list[Value]]:
    """For each layer and direction: the kernel, the recurrent kernel, any projection, and the two biases."""
    count, rows, total = rnn.layers * rnn.ways, len(rnn.gates) * rnn.units, g.shape(ranked(g, vector, 1))[0] or 0
    others = [(rows, rnn.width), *([(rnn.projected, rnn.units)] if rnn.projected else [])]
    later = (rows, rnn.ways * rnn.width)  # the kernel of each layer after the first
    known = count * (sum(map(math.prod, others)) + 2 * rows) + (count - rnn.ways) * math.prod(later)
    features, rest = divmod(total - known, rnn.ways * rows)
    need(features > 0 and not rest, f"{total} weights do not fit its settings")
    g.declare(x, (None, None, features))
    kernels = [shape for cell in range(count) for shape in ((rows, features) if cell < rnn.ways else later, *others)]
    pieces, each = _pieces(g, vector, [*kernels, *[(rows,)] * (2 * count)]), 1 + len(others)
    biases = pieces[len(kernels) :]
    return [pieces[cell * each : (cell + 1) * each] + biases[2 * cell : 2 * cell + 2] for cell in range(count)]


def _pieces(g: Builder, vector: Value, shapes: Sequence[tuple[int, ...]]) -> list[Value]:
    """Gluon joins the vector in the graph, and then each piece is still a weight with a name of its own."""
    joined = made_by(vector, "Concat")
    pieces = [x for x in joined.inputs if x is not None] if joined else []
    if [g.shape(piece) for piece in pieces] != [(math.prod(shape),) for shape in shapes]:
        pieces = g.ops("Split", len(shapes), vector, [math.prod(shape) for shape in shapes])
    return [reshape(g, piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _projected_layer(g: Builder, x: Value, cells: list[list[Value]], starts: list[Value]) -> list[Value]:
    """ONNX's LSTM has no projection, so each direction is a loop."""
    results = []
    for way, weights in enumerate(cells):
        h, cell = (g.op("Gather", state, way) for state in starts)
        steps, h, cell = _projected_steps(g, reverse(g, x, [0] * way), weights, h, cell)
        results.append((reverse(g, steps, [0] * way), h, cell))
    steps_of_ways, *finals = zip(*results, strict=True)
    return [g.op("Concat", *steps_of_ways, axis=2), *(stack(g, state, axis=0) for state in finals)]


def _projected_steps(g: Builder, x: Value, weights: list[Value], h: Value, cell: Value) -> list[Value]:
    kernel, recurrent_kernel, projection, *biases = weights
    both = g.transpose(g.op("Concat", kernel, recurrent_kernel, axis=1), [1, 0])
    lstm, projection = LstmCell(both, g.op("Add", *biases), "ifgo"), g.transpose(projection, [1, 0])

    def step(time: Value, before: list[Value]) -> list[Value]:
        results = lstm.step(g, g.op("Gather", x, time), cell=before[1], h=before[0])
        y = g.op("MatMul", results.h, projection)
        return [y, results.cell, y]

    last, (steps,) = scan_steps(g, g.size(x, 0), [h, cell], step)
    return [g.declare(steps, (*g.shape(x)[:2], g.shape(projection)[1])), *last]
