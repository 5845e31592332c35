"""Recurrent layers. PyTorch's own serve for the usual cell; any other is a loop in a helper."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.formats.torch_source.members import Constructor, Stored
from regraft.formats.torch_source.syntax import NONE, Expr, Var, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value

# Where each of PyTorch's gates is among ONNX's, and the activations that PyTorch's layer has.
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


@translates("LSTM", "GRU", "RNN")
def recurrent(
    t: Translator,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    activations: Sequence[str] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    layout: int = 0,
) -> list[Expr]:
    op, count = t.node.op_type, 2 if direction == "bidirectional" else 1
    relu = op == "RNN" and set(activations) == {"Relu"}
    if (
        activations and not relu and list(activations)[: len(_USUAL[op]) * count] != _USUAL[op] * count
    ) or input_forget:
        raise Unsupported("its activations or gates are not the usual ones")
    units = hidden_size or t.shape(r)[2]
    steps = t(x).transpose(0, 1) if layout else t(x)
    zeros = steps.new_zeros(count, t.size(x, 1 - layout), units)
    given = [h, c] if op == "LSTM" else [h]
    states = [zeros if s is None else t(s).transpose(0, 1) if layout else t(s) for s in given]
    y, final = Var("steps", holds(x)), [Var(hint, holds(x)) for hint in "hc"[: len(given)]]

    weights = t.owned(w=w, r=r, b=b)
    usual = clip is None and peepholes is None and (op != "GRU" or linear_before_reset) and direction != "reverse"
    if weights is not None and usual and lengths is None:
        layer = t.layer(op.lower(), *_layer(op, weights, count, relu), w, r, b)
        start = [] if given == [None] * len(given) else [tuple(states) if op == "LSTM" else states[0]]
        state = Var("state", "list") if op == "LSTM" else final[0]
        t.unpack(layer(steps, *start), [y, state])
        if op == "LSTM":
            t.unpack(state, final)
        every = y.unsqueeze(1) if count == 1 else y.unflatten(2, (2, -1)).transpose(1, 2)
    else:
        extra: dict[str, dict[str, Any]]
        extra = {"LSTM": {"peepholes": peepholes and t(peepholes)}, "GRU": {"reset_after": bool(linear_before_reset)}}
        options = {"lengths": lengths and t(lengths), "reverse": direction == "reverse" or None, "clip": clip}
        options |= extra.get(op, {"activation": torch.relu if relu else torch.tanh})
        cell = name(f"{op.lower()}_cell")
        t.unpack(name("run_cell")(cell, steps, states, t(w), t(r), NONE if b is None else t(b), **options), [y, *final])
        every = y
    return [every.permute(2, 0, 1, 3), *(s.transpose(0, 1) for s in final)] if layout else [every, *final]


def _layer(op: str, weights: dict[str, Stored], count: int, relu: bool) -> tuple[Constructor, dict[str, Stored]]:
    def ordered(stored: Stored, direction: int, half: int | None = None) -> Stored:
        def load() -> Array:
            array = stored.tensor.numpy()[direction]
            gates = np.split(array if half is None else np.split(array, 2)[half], len(_GATES[op]))
            return np.concatenate([gates[index] for index in _GATES[op]])

        shape = stored.tensor.shape[1:] if half is None else (stored.tensor.shape[1] // 2,)
        return Stored(Tensor(shape, stored.tensor.dtype, load))

    tensors = {}
    for direction, suffix in enumerate(["l0", "l0_reverse"][:count]):
        for half, (side, key) in enumerate([("ih", "w"), ("hh", "r")]):
            tensors[f"weight_{side}_{suffix}"] = ordered(weights[key], direction)
            if "b" in weights:
                tensors[f"bias_{side}_{suffix}"] = ordered(weights["b"], direction, half)
    arguments: dict[str, Any] = {
        "input_size": weights["w"].tensor.shape[2],
        "hidden_size": weights["r"].tensor.shape[2],
    }
    arguments |= {"bias": "b" in weights, "bidirectional": count == 2} | ({"nonlinearity": "relu"} if relu else {})
    defaults = {"bias": True, "bidirectional": False, "nonlinearity": "tanh"}
    return Constructor.of(nn.attribute(op), defaults, **arguments), tensors
