"""Recurrent cells and layers."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.recurrent import LstmCell, LstmResults, gru_cell, recurrent_layer
from regraft.ops.shapes import reshape
from regraft.ops.sizes import number

_ACTIVATIONS = {0: "Tanh", 1: "Relu", 2: "Sigmoid", 9: "Softsign", 10: "Softplus"}
# From each of lstmLayer's layouts to (time, batch, width).
_TO_TIME_FIRST = ([0, 1, 2], [1, 0, 2], [2, 0, 1], [0, 1, 2])
_FORWARD, _BACKWARD, _SUMMED, _JOINED, _STACKED = range(5)

samediff_op.functions({"gruCell": gru_cell})


def _cell(node: Node, weights: Sequence[Value]) -> LstmCell:
    kernel, peep_in, peep_forget, peep_out, bias = weights
    peepholes = (peep_in, peep_forget, peep_out) if argument(node, "ints", 0) else ()
    forget_bias, clip = (argument(node, "floats", i) for i in range(2))
    return LstmCell(kernel, bias, "igfo", peepholes, forget_bias, clip)


@samediff_op("lstmBlockCell")
def lstm_cell(g: Builder, node: Node, x: Value, cell: Value, h: Value, *weights: Value) -> LstmResults:
    return _cell(node, weights).step(g, x, cell, h)


@samediff_op("lstmBlock")
def block_lstm(g: Builder, node: Node, length: Value, xs: Value, cell: Value, h: Value, *weights: Value) -> list[Value]:
    if layout := argument(node, "ints", 1, 0):
        raise RegraftError(f"the data format {layout} is not supported")
    return _cell(node, weights).scan(g, xs, cell, h, number(g, length))


@samediff_op("lstmLayer")
def lstm_layer(g: Builder, node: Node, x: Value, w: Value, r: Value, *optional: Value) -> list[Value]:
    """Five flags say which optional inputs it has, and three which results. ND4J writes this op but cannot load it."""
    (layout, direction, *codes), flags = node.attr("ints")[:5], node.attr("bools")
    if argument(node, "floats", 0, 0) or not set(codes) <= _ACTIVATIONS.keys():
        raise RegraftError(
            f"clipping, and activations other than {', '.join(_ACTIVATIONS.values())}, are not supported"
        )
    given, ways, units = iter(optional), 1 + (direction >= _SUMMED), g.size(r, -2)
    bias, lengths, h, c, peepholes = (next(given) if flag else None for flag in flags[:5])
    w, r = (g.transpose(reshape(g, v, [ways, g.size(v, -2), g.size(v, -1)]), [0, 2, 1]) for v in (w, r))
    bias, peepholes = (None if v is None else reshape(g, v, [ways, -1]) for v in (bias, peepholes))
    ys, *last = recurrent_layer(
        g,
        *(g.transpose(x, _TO_TIME_FIRST[layout]), w, r, bias),
        gates="ifgo",
        states=[None if state is None else reshape(g, state, [ways, -1, units]) for state in (h, c)],
        lengths=lengths,
        peepholes=peepholes,
        direction={_FORWARD: "forward", _BACKWARD: "reverse"}.get(direction, "bidirectional"),
        activations=[_ACTIVATIONS[code] for code in codes] * ways,
    )
    results = [_sequence(g, ys, layout, direction), *(y if ways == 2 else g.op("Squeeze", y, [0]) for y in last)]
    return [y for y, wanted in zip(results, flags[5:], strict=True) if wanted]


def _sequence(g: Builder, ys: Value, layout: int, direction: int) -> Value:
    """From ONNX's (time, direction, batch, width)."""
    if direction == _STACKED:
        return ys
    if direction == _JOINED:
        ys = reshape(g, g.transpose(ys, [0, 2, 1, 3]), [*g.sizes(ys)[::2], -1])
    else:
        ys = g.op("ReduceSum", ys, [1], keepdims=0) if direction == _SUMMED else g.op("Squeeze", ys, [1])
    return g.transpose(ys, np.argsort(_TO_TIME_FIRST[layout]).tolist())
