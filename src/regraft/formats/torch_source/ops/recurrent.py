"""Recurrent layers. PyTorch's own serve for the usual cell; any other is a loop in a helper."""

from collections.abc import Sequence

from regraft.core.gates import ONNX_GATES, PYTORCH_GATES, gate_order
from regraft.core.transforms import Reorder, Slice, Split
from regraft.formats.torch_source.members import Constructor, Member, Stored
from regraft.formats.torch_source.syntax import NONE, Expr, Syntax, Var, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value

# The activations that PyTorch's layers have.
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
    relu = _is_relu(op, activations, count, input_forget)
    steps, given = _time_first(t(x), layout), [h, c] if op == "LSTM" else [h]
    zeros = steps.new_zeros(count, t.size(x, 1 - layout), hidden_size or t.shape(r)[2])
    states = [zeros if s is None else _time_first(t(s), layout) for s in given]
    y, final = Var("steps", holds(x)), [Var(hint, holds(x)) for hint in "hc"[: len(given)]]

    reverse, reset_after = direction == "reverse", bool(linear_before_reset)
    usual = (clip, peepholes, lengths) == (None, None, None) and not reverse and (op != "GRU" or reset_after)
    if usual and (weights := t.owned(w=w, r=r, b=b)) is not None:
        layer = t.layer(op.lower(), *_layer(op, weights, count, relu), w, r, b)
        every = _call(t, layer, steps, states if any(given) else [], [y, *final], count)
    else:
        options: dict[str, Syntax] = {
            "lengths": None if lengths is None else t(lengths),
            "reverse": reverse or None,
            "clip": clip,
        }
        operands: list[Syntax] = [name(f"{op.lower()}_cell"), steps, states, t(w), t(r), NONE if b is None else t(b)]
        t.unpack(name("run_cell")(*operands, **options, **_cell_option(t, peepholes, reset_after, relu)), [y, *final])
        every = y
    return [every.permute(2, 0, 1, 3) if layout else every, *(_time_first(s, layout) for s in final)]


def _is_relu(op: str, activations: Sequence[str], count: int, input_forget: int) -> bool:
    """That is the one unusual activation that PyTorch has."""
    relu, usual = op == "RNN" and set(activations) == {"Relu"}, _USUAL[op] * count
    if input_forget or (activations and not relu and list(activations)[: len(usual)] != usual):
        raise Unsupported("its activations or gates are not the usual ones")
    return relu


def _time_first(x: Expr, layout: int) -> Expr:
    """From a layout that has the batch first, or back to it."""
    return x.transpose(0, 1) if layout else x


def _cell_option(t: Translator, peepholes: Value | None, reset_after: bool, relu: bool) -> dict[str, Syntax]:
    if t.node.op_type == "LSTM":
        return {"peepholes": None if peepholes is None else t(peepholes)}
    return (
        {"reset_after": reset_after} if t.node.op_type == "GRU" else {"activation": torch.relu if relu else torch.tanh}
    )


def _call(t: Translator, layer: Member, steps: Expr, start: list[Expr], results: list[Var], count: int) -> Expr:
    """Gives the outputs of all steps, with an axis for the directions. An LSTM's two states go in and out as a pair."""
    y, *final = results
    state = Var("state", "list") if final[1:] else final[0]
    t.unpack(layer(steps, *([tuple(start)] if start[1:] else start)), [y, state])
    if final[1:]:
        t.unpack(state, final)
    return y.unsqueeze(1) if count == 1 else y.unflatten(2, (2, -1)).transpose(1, 2)


def _layer(op: str, weights: dict[str, Stored], count: int, relu: bool) -> tuple[Constructor, dict[str, Stored]]:
    reorder, tensors = Reorder(gate_order(ONNX_GATES[op], PYTORCH_GATES[op])), {}
    for direction, suffix in enumerate(["l0", "l0_reverse"][:count]):
        own = {
            key: Slice(0, direction, direction + 1).apply(x.tensor).reshape(x.tensor.shape[1:])
            for key, x in weights.items()
        }
        for half, (side, key) in enumerate([("ih", "w"), ("hh", "r")]):
            tensors[f"weight_{side}_{suffix}"] = Stored(reorder.apply(own[key]))
            if "b" in own:
                tensors[f"bias_{side}_{suffix}"] = Stored(reorder.apply(Split(0, parts=2).apply_all([own["b"]])[half]))
    arguments: dict[str, Syntax] = {"bias": "b" in weights, "bidirectional": count == 2}
    arguments |= {"nonlinearity": "relu"} if relu else {}
    width, units = (weights[key].tensor.shape[2] for key in "wr")
    defaults: dict[str, Syntax] = {"bias": True, "bidirectional": False, "nonlinearity": "tanh"}
    return Constructor.of(nn.attribute(op), defaults, input_size=width, hidden_size=units, **arguments), tensors
