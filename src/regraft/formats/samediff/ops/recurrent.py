"""Recurrent cells and layers."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff.ops.arguments import argument, register_as_tensorflow, tensorflow
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.registry import samediff_op
from regraft.ops.shapes import reshape

_ACTIVATIONS = {0: "Tanh", 1: "Relu", 2: "Sigmoid", 9: "Softsign", 10: "Softplus"}
# From each of lstmLayer's layouts to (time, batch, width).
_TO_TIME_FIRST = ([0, 1, 2], [1, 0, 2], [2, 0, 1], [0, 1, 2])
_FORWARD, _BACKWARD, _SUMMED, _JOINED, _STACKED = range(5)


def _cell_settings(node: Node) -> dict[str, Any]:
    forget_bias, clip = (argument(node, "floats", i) for i in range(2))
    return {"use_peephole": bool(argument(node, "ints", 0)), "forget_bias": forget_bias, "cell_clip": clip}


register_as_tensorflow({"gruCell": "GRUBlockCell"})
register_as_tensorflow({"lstmBlockCell": "LSTMBlockCell"}, _cell_settings)


@samediff_op("lstmBlock")
def block_lstm(g: Builder, node: Node, *inputs: Value) -> Any:
    if layout := argument(node, "ints", 1, 0):
        raise RegraftError(f"the data format {layout} is not supported")
    return tensorflow(g, "BlockLSTM", *inputs, **_cell_settings(node))


@samediff_op("lstmLayer")
def lstm_layer(g: Builder, node: Node, x: Value, w: Value, r: Value, *optional: Value) -> list[Value]:
    """Five flags say which optional inputs it has, and three which results. ND4J writes this op but cannot load it."""
    (layout, direction, *codes), flags = node.attr("ints")[:5], node.attr("bools")
    if argument(node, "floats", 0, 0) or not set(codes) <= _ACTIVATIONS.keys():
        raise RegraftError(
            f"clipping, and activations other than {', '.join(_ACTIVATIONS.values())}, are not supported"
        )
    given, ways, hidden = iter(optional), 1 + (direction >= _SUMMED), g.shape(r)[-2]
    bias, lengths, h, c, peepholes = (next(given) if flag else None for flag in flags[:5])
    if hidden is None:
        raise RegraftError("the size of its weights must be known before the run")

    def gates(v: Value, order: list[int]) -> Value:
        """ND4J has input, forget, cell, output, and ONNX input, output, forget, cell."""
        return g.op("Gather", v, np.arange(len(order) * hidden).reshape(-1, hidden)[order].ravel(), axis=-1)

    w, r = (g.transpose(gates(g.op("Reshape", v, [ways, -1, 4 * hidden]), [0, 3, 1, 2]), [0, 2, 1]) for v in (w, r))
    if bias is not None:
        bias = g.op("Pad", gates(g.op("Reshape", bias, [ways, -1]), [0, 3, 1, 2]), [0, 0, 0, 4 * hidden])
    ys, *last = g.ops(
        "LSTM",
        3,
        *(g.transpose(x, _TO_TIME_FIRST[layout]), w, r, bias),
        None if lengths is None else g.cast(lengths, np.int32),
        *(None if state is None else g.op("Reshape", state, [ways, -1, hidden]) for state in (h, c)),
        None if peepholes is None else gates(g.op("Reshape", peepholes, [ways, -1]), [0, 2, 1]),
        hidden_size=hidden,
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
