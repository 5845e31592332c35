"""Fused recurrent layers. The Block ops give every gate at every step, so ONNX's LSTM and GRU cannot stand for them."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import loop
from regraft.graph.formulas import Term, compute
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import ranked
from regraft.ops.shapes import reshape
from regraft.ops.sizes import number
from regraft.ops.slicing import END, part


def _dense(g: Builder, x: Value, h: Value, kernel: Value, bias: Value, parts: int) -> list[Term]:
    y = g.op("Add", g.op("MatMul", g.op("Concat", x, h, axis=-1), kernel), bias)
    return [Term(g, gate) for gate in (g.ops("Split", parts, y, axis=-1, num_outputs=parts) if parts > 1 else [y])]


@tensorflow_op("GRUBlockCell")
def gru_cell(g: Builder, node: Node, x: Value, h: Value, *weights: Value) -> list[Value]:
    gate_kernel, kernel, gate_bias, bias = weights
    reset, update = (gate.op("Sigmoid") for gate in _dense(g, x, h, gate_kernel, gate_bias, 2))
    candidate = _dense(g, x, (reset * h).value, kernel, bias, 1)[0].op("Tanh")
    return [y.value for y in (reset, update, candidate, update * h + (1 - update) * candidate)]


@tensorflow_op("LSTMBlockCell")
def lstm_cell(g: Builder, node: Node, x: Value, cell: Value, h: Value, *weights: Value) -> list[Value]:
    """Gives the input gate, the cell, the forget and output gates, the candidate, tanh of the cell, and h."""
    kernel, peep_in, peep_forget, peep_out, bias = weights
    gate_in, candidate, forget, gate_out = _dense(g, x, h, kernel, bias, 4)
    if node.op == "BlockLSTMV2":
        candidate, forget, clip = forget, candidate, node.attr("cell_clip", 0.0)
    else:
        forget, clip = forget + node.attr("forget_bias", 1.0), node.attr("cell_clip", 3.0)
    old, peeping = Term(g, cell), node.attr("use_peephole", False)
    if peeping:
        gate_in, forget = gate_in + old * peep_in, forget + old * peep_forget
    gate_in, forget, candidate = gate_in.op("Sigmoid"), forget.op("Sigmoid"), candidate.op("Tanh")
    new = candidate * gate_in + old * forget
    new = new.op("Clip", -clip, clip) if clip > 0 else new
    gate_out, squashed = (gate_out + new * peep_out if peeping else gate_out).op("Sigmoid"), new.op("Tanh")
    return [y.value for y in (gate_in, new, forget, gate_out, candidate, squashed, squashed * gate_out)]


@tensorflow_op("BlockLSTM", "BlockLSTMV2")
def lstm(g: Builder, node: Node, length: Value, xs: Value, cell: Value, h: Value, *weights: Value) -> list[Any]:
    """A loop finds the states. From them, the gates of all steps follow at once. Steps past `length` are zeros."""
    steps, xs, first = number(g, length), ranked(g, xs, 3), [ranked(g, cell, 2), ranked(g, h, 2)]

    def step(state: list[Value]) -> list[Value]:
        time, cell, h, *histories = state
        results = lstm_cell(g, node, g.op("Gather", xs, time), cell, h, *weights)
        now = [g.declare(y, g.shape(old)) for y, old in zip((results[1], results[6]), first, strict=True)]
        grown = [
            g.op("Concat", past, g.op("Unsqueeze", y, [0]), axis=0) for past, y in zip(histories, now, strict=True)
        ]
        return [g.op("Add", time, 1), *now, *grown]

    start = [g.constant(0), *first, *(g.op("Unsqueeze", state, [0]) for state in first)]
    cells, hs = loop(g, start, lambda state: g.op("Less", state[0], steps), step)[3:]
    results = lstm_cell(g, node, *(part(g, x, 0, 0, steps) for x in (xs, cells, hs)), *weights)
    results[1], results[6] = part(g, cells, 0, 1, END), part(g, hs, 0, 1, END)
    idle = compute(g, lambda whole, steps: whole - steps, g.size(xs, 0), steps)
    padded = results if idle == 0 else [g.op("Pad", y, g.ints([0, 0, 0, idle, 0, 0])) for y in results]
    return [g.declare(y, (g.shape(xs)[0], *g.shape(cell))) for y in padded]


# For each of ONNX's gates, its place among cuDNN's.
_CUDNN_GATES = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}


def _cudnn_mode(node: Node) -> str:
    ignore(node, "dropout", "seed", "seed2", "is_training")  # dropout acts only between layers
    node.choice("input_mode", "linear_input")
    node.choice("direction", "unidirectional")
    node.choice("num_proj", 0)
    return str(node.choice("rnn_mode", *_CUDNN_GATES))


@tensorflow_op("CudnnRNNCanonicalToParams")
def cudnn_parameters(g: Builder, node: Node, layers: Value, units: Value, width: Value, *parts: Value) -> Value:
    if node.attr("num_params") != 2 * len(_CUDNN_GATES[_cudnn_mode(node)]):
        raise RegraftError("only one layer is supported in one op")
    return g.op("Concat", *(g.op("Reshape", x, [-1]) for x in parts), axis=0)


@tensorflow_op("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn(g: Builder, node: Node, xs: Value, h: Value, cell: Value, packed: Value, *lengths: Value) -> list[Value]:
    """One layer in one direction, as Keras uses it. `packed` is the input's kernels, the state's, then biases."""
    mode, order = _cudnn_mode(node), [0, 1, 2] if node.attr("time_major", True) else [1, 0, 2]
    xs, *states = (g.transpose(ranked(g, x, 3), order) for x in ((xs, h, cell) if mode == "lstm" else (xs, h)))
    gates, width, (layers, _, units) = _CUDNN_GATES[mode], g.shape(xs)[2], g.shape(states[0])
    if layers != 1 or width is None or units is None:
        raise RegraftError("only one layer, of known sizes, is supported in one op")
    columns = [width, units, 1, 1]
    pieces = g.ops("Split", 4, packed, [len(gates) * units * n for n in columns])
    kernel, recurrent, *biases = (
        reshape(g, g.op("Gather", reshape(g, piece, [len(gates), -1]), gates), [1, len(gates) * units, n])
        for piece, n in zip(pieces, columns, strict=True)
    )
    bias = reshape(g, g.op("Concat", *biases, axis=1), [1, -1])
    steps = g.cast(lengths[0], np.int32) if lengths else None
    attrs = {"hidden_size": units} | ({"linear_before_reset": 1} if mode == "gru" else {})
    ys, *last = g.ops(mode.upper(), 1 + len(states), xs, kernel, recurrent, bias, steps, *states, **attrs)
    return [g.transpose(y, order) for y in (g.op("Squeeze", ys, [1]), *last)]
