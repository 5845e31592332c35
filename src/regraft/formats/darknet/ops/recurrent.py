"""Recurrent layers. A call takes one step, each row of the batch is a stream, and the state is kept between calls."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import Layer
from regraft.formats.darknet.ops.weighted import connected, convolutional
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.padding import pad_space


def _through(g: Builder, layer: Layer, name: str, x: Term | Value) -> Term:
    part = layer.parts[name]
    lowering = connected if part.kind == "connected" else convolutional
    return Term(g, lowering(g, part, x.value if isinstance(x, Term) else x))


def _state(g: Builder, name: str, like: Term) -> Term:
    """It starts as zeros, which are repeated along any size that is dynamic."""
    shape, zero = g.shape(like.value), np.float32(0)
    state = g.input(name, zero.dtype, shape, Tensor.of(np.broadcast_to(zero, [size or 1 for size in shape])))
    return Term(g, g.op("Expand", state, g.ints(g.sizes(like.value))) if None in shape else state)


@darknet_layer("rnn", "crnn")
def rnn(g: Builder, layer: Layer, x: Value) -> Value:
    given = _through(g, layer, "input", x)
    old = _state(g, f"{layer.name}/h", given)
    new = (old + given if layer.integer("shortcut") else given) + _through(g, layer, "state", old)
    g.state[f"{layer.name}/h"] = new.value
    return _through(g, layer, "output", new).value


@darknet_layer("gru")
def gru(g: Builder, layer: Layer, x: Value) -> Value:
    given = {gate: _through(g, layer, f"input_{gate}", x) for gate in "zrh"}
    old = _state(g, f"{layer.name}/h", given["h"])
    update, reset = ((given[gate] + _through(g, layer, f"state_{gate}", old)).op("Sigmoid") for gate in "zr")
    total = given["h"] + _through(g, layer, "state_h", reset * old)
    new = update * old + (1 - update) * total.op("Tanh" if layer.integer("tanh") else "Sigmoid")
    g.state[f"{layer.name}/h"] = new.value
    return new.value


@darknet_layer("lstm", "conv_lstm")
def lstm(g: Builder, layer: Layer, x: Value) -> Value:
    if layer.text("lstm_activation", "tanh") != "tanh":
        raise RegraftError("lstm_activation is not supported: Darknet applies it on a GPU and not on a CPU")
    given = {gate: _through(g, layer, f"input_{gate}", x) for gate in "figo"}
    h, cell = (_state(g, f"{layer.name}/{name}", given["f"]) for name in "hc")

    def total(gate: str, cell: Term) -> Term:
        plain = given[gate] + _through(g, layer, f"state_{gate}", h)
        return plain + _through(g, layer, f"cell_{gate}", cell) if f"cell_{gate}" in layer.parts else plain

    cell = total("f", cell).op("Sigmoid") * cell + total("i", cell).op("Sigmoid") * total("g", cell).op("Tanh")
    y = total("o", cell).op("Sigmoid") * cell.op("Tanh")
    if layer.kind == "conv_lstm" and (bound := layer.integer("state_constrain", 32)):
        cell = cell.op("Clip", -bound, bound)
    g.state |= {f"{layer.name}/h": y.value, f"{layer.name}/c": cell.value}
    return y.value


@darknet_layer("history")
def history(g: Builder, layer: Layer, x: Value) -> Value:
    """When it takes one step a call, Darknet leaves the earlier frames at zero."""
    return pad_space(g, x, [0], [layer.shape.channels - layer.sources[0].channels], first=1)
