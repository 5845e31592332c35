"""LSTM and RNN.

Bottoms are the sequence (time, streams, ...), the flags `cont` (time, streams), then perhaps a static input, and with
`expose_hidden` the first states. `cont` multiplies the state before each step, so a 0 resets one stream at any time.
ONNX's own LSTM cannot do that, so the steps are spelt out. Without `expose_hidden`, the last states are kept for the
next call.
"""

from collections.abc import Callable, Sequence

import numpy as np

from regraft.core.request import known_count
from regraft.core.tensor import Tensor
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_equal
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.dense import flat_dense
from regraft.ops.recurrent import scan_steps
from regraft.ops.sizes import Size

UNROLLED_STEPS = 128  # a longer sequence, or one of dynamic length, becomes a loop

# From one step's input term, its flags and the states, to the new states. The first state is the step's result.
Cell = Callable[[Value, Value, Sequence[Value]], list[Value]]


@caffe_layer("LSTM")
def lstm(g: Builder, layer: LayerNode, x: Value, cont: Value, *rest: Value) -> list[Value]:
    width = layer.recurrent_param.num_output
    terms, states, index = _inputs(g, layer, x, cont, rest, gates=4, states=2)
    recurrent = layer.blob(index, (4 * width, width))

    def cell(term: Value, flags: Value, before: Sequence[Value]) -> list[Value]:
        gates = g.op("Add", term, flat_dense(g, g.op("Mul", before[0], flags), recurrent))
        return _unit(g, before[1], gates, flags)[::-1]

    return _keep(g, layer, _scan(g, cell, terms, cont, states))


@caffe_layer("LSTMUnit")
def lstm_unit(g: Builder, layer: LayerNode, memory: Value, gates: Value, cont: Value) -> list[Value]:
    return _unit(g, memory, gates, g.op("Unsqueeze", cont, [2]))


def _unit(g: Builder, memory: Value, gates: Value, flags: Value) -> list[Value]:
    """The new memory and the new hidden state. The gates are in the order input, forget, output, candidate."""
    *switches, candidate = g.ops("Split", 4, gates, g.ints([g.size(memory, -1)] * 4), axis=g.rank(gates) - 1)
    write, keep, show = (g.op("Sigmoid", switch) for switch in switches)
    kept = g.op("Mul", g.op("Mul", keep, flags), memory)
    memory = g.op("Add", kept, g.op("Mul", write, g.op("Tanh", candidate)))
    return [memory, g.op("Mul", show, g.op("Tanh", memory))]


@caffe_layer("RNN")
def rnn(g: Builder, layer: LayerNode, x: Value, cont: Value, *rest: Value) -> list[Value]:
    """Its result is not the hidden state, but a second projection of that."""
    width = layer.recurrent_param.num_output
    terms, states, index = _inputs(g, layer, x, cont, rest, gates=1, states=1)
    recurrent = layer.blob(index, (width, width))

    def cell(term: Value, flags: Value, before: Sequence[Value]) -> list[Value]:
        return [g.op("Tanh", g.op("Add", term, flat_dense(g, g.op("Mul", before[0], flags), recurrent)))]

    hidden, last = _keep(g, layer, _scan(g, cell, terms, cont, states))
    return [g.op("Tanh", _project(g, layer, hidden, index + 1, width)), last]


def _inputs(
    g: Builder, layer: LayerNode, x: Value, cont: Value, rest: Sequence[Value], gates: int, states: int
) -> tuple[Value, list[Value], int]:
    """What the inputs add at each step, the first states as (streams, width), and the index of the next blob."""
    p = layer.recurrent_param
    require(g.rank(x) > 2, "its first bottom needs axes for time, streams and features")
    require_equal(g.shape(cont), g.shape(x)[:2])
    statics = len(rest) - states * p.expose_hidden
    require(statics in (0, 1), f"it cannot take {2 + len(rest)} bottoms")
    terms = _project(g, layer, x, 0, gates * p.num_output)
    if statics:
        require_equal(g.shape(rest[0])[:1], g.shape(x)[1:2])
        weight = layer.blob(2, (gates * p.num_output, known_count(g.shape(rest[0])[1:])))
        terms = g.op("Add", terms, flat_dense(g, rest[0], weight))
    for state in rest[statics:]:
        require_equal(g.shape(state), (1, g.shape(x)[1], p.num_output))
    given = rest[statics:] or [_kept_state(g, layer, name, g.size(x, 1)) for name in _state_names(layer)[:states]]
    return terms, [g.op("Squeeze", state, [0]) for state in given], 2 + statics


def _state_names(layer: LayerNode) -> list[str]:
    return [f"{layer.tops[0]}/{part}" for part in ("h", "c")]


def _kept_state(g: Builder, layer: LayerNode, name: str, streams: Size) -> Value:
    """If the number of streams has changed, Caffe's memory keeps its first rows, or is made anew if it must grow."""
    width = layer.recurrent_param.num_output
    fixed = streams if isinstance(streams, int) and name not in layer.carried else None
    zeros = Tensor.of(np.broadcast_to(FLOAT.type(0), (1, fixed or 1, width)))
    state = g.input(name, FLOAT, (1, fixed, width), zeros)
    if fixed is not None:
        return state
    enough = g.cast(g.op("GreaterOrEqual", g.size(state, 1), streams), FLOAT)
    spare = g.op("Expand", g.constant(0.0), g.ints([1, streams, width]))
    rows = g.op("Slice", g.op("Concat", g.op("Mul", state, enough), spare, axis=1), [0], g.ints([streams]), [1])
    return g.declare(rows, (1, streams if isinstance(streams, int) else None, width))


def _keep(g: Builder, layer: LayerNode, results: list[Value]) -> list[Value]:
    if not layer.recurrent_param.expose_hidden:
        g.state.update(zip(_state_names(layer), results[1:], strict=False))
    return results


def _project(g: Builder, layer: LayerNode, x: Value, index: int, width: int) -> Value:
    weight, bias = layer.blob(index, (width, known_count(g.shape(x)[2:]))), layer.blob(index + 1, (width,))
    return flat_dense(g, x, weight, bias, axis=2)


def _scan(g: Builder, cell: Cell, terms: Value, cont: Value, states: list[Value]) -> list[Value]:
    """The results of all steps, and then the last states, each with a time axis."""
    flags, length = g.op("Unsqueeze", cont, [2]), g.size(terms, 0)

    def step(time: Size, before: Sequence[Value]) -> list[Value]:
        return cell(g.op("Gather", terms, time), g.op("Gather", flags, time), before)

    def timed(state: Value) -> Value:
        return g.op("Unsqueeze", state, [0])

    def iteration(time: Value, before: list[Value]) -> list[Value]:
        after = step(time, before)
        return [*after, after[0]]

    if isinstance(length, int) and length <= UNROLLED_STEPS:
        results = []
        for time in range(length):
            states = step(time, states)
            results.append(timed(states[0]))
        return [g.op("Concat", *results, axis=0), *map(timed, states)]
    states, (hidden,) = scan_steps(g, length, states, iteration)
    return [g.declare(hidden, (*g.shape(terms)[:2], None)), *map(timed, states)]
