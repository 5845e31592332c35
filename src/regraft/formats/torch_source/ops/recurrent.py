"""Recurrent layers. PyTorch's own serve for the usual cells; any other is a loop in a helper."""

from collections.abc import Sequence
from dataclasses import dataclass

from regraft.core.gates import ONNX_GATES, PYTORCH_GATES, gate_order
from regraft.core.tensor import Tensor
from regraft.core.transforms import Reorder, Slice, Split
from regraft.formats.torch_source.members import Constructor, Member, Stored
from regraft.formats.torch_source.syntax import Expr, Syntax, Var, as_float32, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, is_read, layer_of, made_by
from regraft.graph.origins import permutation

Activation = tuple[str, float, float]  # its name, alpha and beta

# The activations that PyTorch's layers have.
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# The default of each number that an activation takes.
_NUMBERS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    "Affine": (None, None),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "LeakyRelu": (0.01,),
    "ScaledTanh": (None, None),
    "ThresholdedRelu": (1.0,),
}
_DEFAULTS: dict[str, Syntax] = {"bias": True, "batch_first": False, "bidirectional": False, "nonlinearity": "tanh"}


@dataclass(frozen=True)
class _Cell:
    """`weights` have ONNX's shapes, under the helpers' names. `options` are those that PyTorch's layers lack."""

    op: str
    weights: dict[str, Value]
    activations: list[list[Activation]]  # for each direction
    options: dict[str, Syntax]
    reset_after: bool

    @property
    def is_relu(self) -> bool:
        return self.op == "RNN" and all(own[0][0] == "Relu" for own in self.activations)

    @property
    def is_usual(self) -> bool:
        usual = self.is_relu or all([kind for kind, _, _ in own] == _USUAL[self.op] for own in self.activations)
        return usual and not self.options and "peepholes" not in self.weights and (self.op != "GRU" or self.reset_after)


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
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    layout: int = 0,
) -> list[Expr]:
    op, ways = t.node.op_type, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    weights = {"weight_ih": w, "weight_hh": r, "bias": b, "peepholes": None if _is_zero(t, peepholes) else peepholes}
    options: dict[str, Syntax] = {"clip": clip, "coupled": bool(input_forget)}
    cell = _Cell(
        op,
        {key: value for key, value in weights.items() if value is not None},
        _activations(op, len(ways), activations, activation_alpha, activation_beta),
        {key: option for key, option in options.items() if option},
        bool(linear_before_reset),
    )
    steps, given = _time_first(t(x), layout), [h, c] if op == "LSTM" else [h]
    zeros = t(x).new_zeros(len(ways), t.size(x, 1 - layout), hidden_size or t.shape(r)[2])
    start = [zeros if _is_zero(t, state) else _time_first(t(state), layout) for state in given]
    is_layer = cell.is_usual and t.owned(**cell.weights) is not None
    start = [] if is_layer and set(start) == {zeros} else start
    ends = None if _are_whole(t, lengths, t.shape(x)[layout]) else t(lengths)
    if ends is None and is_layer and direction != "reverse":
        every, *final = _all_at_once(t, cell, x, layout, start)
    else:
        every, *final = _way_by_way(t, cell, is_layer, ways, steps, start, ends)
    return [every.permute(2, 0, 1, 3) if layout else every, *(_time_first(state, layout) for state in final)]


def _is_zero(t: Translator, value: Value | None) -> bool:
    return value is None or t.is_filled(value, 0)


def _are_whole(t: Translator, lengths: Value | None, steps: int | None) -> bool:
    return lengths is None or (steps is not None and t.is_filled(lengths, steps))


def _activations(
    op: str, ways: int, kinds: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[list[Activation]]:
    """The alphas and betas are handed out in order, to the activations that take them."""
    spelling, count = {kind.lower(): kind for kind in _NUMBERS}, len(_USUAL[op])
    waiting, found = (iter(alphas), iter(betas)), []
    for given in kinds or _USUAL[op] * ways:
        if (kind := spelling.get(given.lower())) is None:
            raise Unsupported(f"ONNX defines no activation {given}")
        numbers = [next(side, default) for side, default in zip(waiting, _NUMBERS[kind], strict=False)]
        if None in numbers:
            raise Unsupported(f"its {kind} has no alpha or no beta")
        alpha, beta, *_ = (as_float32(number or 0) for number in (*numbers, 0, 0))
        found.append((kind, alpha, beta))
    if len(found) < count * ways:
        raise Unsupported("it has too few activations")
    return [found[way * count : (way + 1) * count] for way in range(ways)]


def _time_first(x: Expr, layout: int) -> Expr:
    """From a layout that has the batch first, or back to it."""
    return x.transpose(0, 1) if layout else x


def _all_at_once(t: Translator, cell: _Cell, x: Value, layout: int, start: list[Expr]) -> list[Expr]:
    """The outputs of all steps, with an axis for the directions, and the last states."""
    given, batch_first, ways = t(x), bool(layout), range(len(cell.activations))
    if not layout and (swap := made_by(x, "Transpose")) is not None and permutation(swap) == (1, 0, 2):
        given, batch_first = t(swap.inputs[0]), True
    y, *final = _call(t, _layer(t, cell, ways, batch_first), given, start)
    steps = _time_first(y, batch_first)
    return [steps.unsqueeze(1) if len(ways) == 1 else steps.unflatten(2, (2, -1)).transpose(1, 2), *final]


def _way_by_way(
    t: Translator, cell: _Cell, is_layer: bool, ways: list[bool], x: Expr, start: list[Expr], lengths: Expr | None
) -> list[Expr]:
    """A direction that goes backwards runs forwards over the reversed sequences."""

    def reverse(steps: Expr) -> Expr:
        return steps.flip(0) if lengths is None else name("reverse_sequences")(steps, lengths, time_dim=0)

    results = []
    for way, backwards in enumerate(ways):
        steps = t.let(reverse(x), "", cell.weights["weight_ih"]) if backwards else x
        own = [state[way : way + 1] if ways[1:] else state for state in start]
        y, *final = (_by_layer if is_layer else _by_helper)(t, cell, way, steps, own, lengths)
        y = reverse(y) if backwards else y
        results.append([y if lengths is None else name("zero_after")(y, lengths), *final])
    ys, *states = map(list, zip(*results, strict=True))
    if not ways[1:]:
        return [ys[0].unsqueeze(1), *(state for (state,) in states)]
    return [torch.stack(ys, dim=1), *map(torch.cat, states)]


def _by_layer(t: Translator, cell: _Cell, way: int, x: Expr, start: list[Expr], lengths: Expr | None) -> list[Expr]:
    """`torch.export` cannot follow packed sequences, so they serve only for an LSTM's last cell."""
    layer = _layer(t, cell, [way], batch_first=False)
    if lengths is None:
        return list(_call(t, layer, x, start))
    if not any(map(is_read, t.node.outputs[2:])):
        y = _call(t, layer, x, start)[0]
        return [y, name("last_step")(y, lengths)]
    packed, *final = _call(t, layer, name("pack")(x, lengths), start, packed=True)
    return [name("unpack")(packed, x.shape[0]), *(name("zero_after")(state, lengths) for state in final)]


def _by_helper(t: Translator, cell: _Cell, way: int, x: Expr, start: list[Expr], lengths: Expr | None) -> list[Expr]:
    weights = {key: _parameter(t, key, value, way) for key, value in cell.weights.items()}
    kind = holds(cell.weights["weight_ih"])
    states = [t.let(state[0], hint, kind) for hint, state in zip("hc", start, strict=False)]
    operands = x, *states, weights.pop("weight_ih"), weights.pop("weight_hh")
    options = weights | cell.options | {"reset_after": cell.reset_after or None}
    run = name(f"run_{cell.op.lower()}")(*operands, cell.activations[way], **options)
    every = (
        t.unpack(run, [Var("steps", kind), Var("cells", kind)]) if cell.op == "LSTM" else [t.let(run, "steps", kind)]
    )
    return [every[0], *(y[-1:] if lengths is None else name("last_step")(y, lengths) for y in every)]


def _parameter(t: Translator, key: str, weight: Value, way: int) -> Expr:
    if (stored := t.stored(weight)) is None:
        return t(weight)[way]
    hint = f"{layer_of(t.node).name}/{key}{'_reverse' * way}"
    return t.holder(Stored(_direction(stored.tensor, way)), "parameter", hint, (weight, way))


def _direction(weight: Tensor, way: int) -> Tensor:
    return Slice(0, way, way + 1).apply(weight).reshape(weight.shape[1:])


def _call(t: Translator, layer: Member, steps: Expr, start: list[Expr], packed: bool = False) -> list[Var]:
    """All steps, and the last states. An LSTM's two states go in and out as a pair."""
    kind = holds(t.node.inputs[0] or t.node.outputs[0])
    y = Var("packed", "packed") if packed else Var("steps", kind)
    final = [Var(hint, kind) for hint in ("hc" if layer.kind == "lstm" else "h")]
    state = Var("states", "pair") if final[1:] else final[0]
    t.unpack(layer(steps, *([tuple(start)] if start[1:] else start)), [y, state])
    if final[1:]:
        t.unpack(state, final)
    return [y, *final]


def _layer(t: Translator, cell: _Cell, ways: Sequence[int], batch_first: bool) -> Member:
    weights = t.owned(**cell.weights)
    assert weights is not None
    reorder, tensors = Reorder(gate_order(ONNX_GATES[cell.op], PYTORCH_GATES[cell.op])), dict[str, Stored]()
    for way, suffix in zip(ways, ["l0", "l0_reverse"], strict=False):
        own = {key: _direction(stored.tensor, way) for key, stored in weights.items()}
        if "bias" in own:
            own["bias_ih"], own["bias_hh"] = Split(0, parts=2).apply_all([own.pop("bias")])
        tensors |= {f"{key}_{suffix}": Stored(reorder.apply(tensor)) for key, tensor in own.items()}
    width, units = (weights[key].tensor.shape[2] for key in ("weight_ih", "weight_hh"))
    arguments: dict[str, Syntax] = {"input_size": width, "hidden_size": units, "bias": "bias" in weights}
    arguments |= {"batch_first": batch_first, "bidirectional": len(ways) == 2}
    arguments |= {"nonlinearity": "relu"} if cell.is_relu else {}
    made, hint = Constructor.of(nn.attribute(cell.op), _DEFAULTS, **arguments), layer_of(t.node).name
    return t.layer(cell.op.lower(), made, tensors, *cell.weights.values(), *ways, hint=hint + "_reverse" * ways[0])
