"""Fused recurrent layers: the Block ops, which give every gate at every step, and cuDNN's."""

import math
from collections.abc import Sequence

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.operands import ranked
from regraft.ops.recurrent import LstmCell, LstmResults, gru_cell, recurrent_layer
from regraft.ops.shapes import reshape
from regraft.ops.sizes import number

_CUDNN_GATES = {"lstm": "ifgo", "gru": "rzn"}

tensorflow_op("GRUBlockCell")(lambda g, node, *inputs: gru_cell(g, *inputs))


def _cell(node: Node, weights: Sequence[Value]) -> LstmCell:
    kernel, peep_in, peep_forget, peep_out, bias = weights
    peepholes = (peep_in, peep_forget, peep_out) if node.attr("use_peephole", False) else ()
    if node.op == "BlockLSTMV2":
        return LstmCell(kernel, bias, "ifgo", peepholes, clip=node.attr("cell_clip", 0.0))
    return LstmCell(kernel, bias, "igfo", peepholes, node.attr("forget_bias", 1.0), node.attr("cell_clip", 3.0))


@tensorflow_op("LSTMBlockCell")
def lstm_cell(g: Builder, node: Node, x: Value, cell: Value, h: Value, *weights: Value) -> LstmResults:
    return _cell(node, weights).step(g, x, cell, h)


@tensorflow_op("BlockLSTM", "BlockLSTMV2")
def lstm(g: Builder, node: Node, length: Value, xs: Value, cell: Value, h: Value, *weights: Value) -> list[Value]:
    return _cell(node, weights).scan(g, xs, cell, h, number(g, length))


def _cudnn_mode(node: Node) -> str:
    node.ignore("dropout", "seed", "seed2", "is_training")  # dropout acts only between layers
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
    rows = len(gates) * units
    shapes = [[1, rows, width], [1, rows, units], [1, rows], [1, rows]]
    pieces = g.ops("Split", 4, packed, [math.prod(shape) for shape in shapes])
    weights = (reshape(g, piece, shape) for piece, shape in zip(pieces, shapes, strict=True))
    steps = lengths[0] if lengths else None
    ys, *last = recurrent_layer(g, xs, *weights, gates=gates, states=states, lengths=steps, reset_after=mode == "gru")
    return [g.transpose(y, order) for y in (g.op("Squeeze", ys, [1]), *last)]
