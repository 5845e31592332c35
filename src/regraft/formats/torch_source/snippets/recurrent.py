# mypy: ignore-errors
import torch
import torch.nn.functional as F
from torch import nn


def zero_after(steps, lengths):
    """(steps, batch, units), with zeros after the end of each sequence."""
    time = torch.arange(steps.shape[0], device=steps.device)
    return steps.masked_fill((time[:, None] >= lengths)[:, :, None], 0)


def last_step(steps, lengths):
    """The last step of each sequence, as (1, batch, units). Zeros if it has none."""
    places = (lengths.long() - 1).clamp(min=0)[None, :, None]
    return zero_after(steps.gather(0, places.expand_as(steps[:1])), lengths)


def pack(x, lengths):
    """An empty sequence is given one step, since PyTorch takes no fewer."""
    lengths = lengths.clamp(min=1).cpu()
    return nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)


def unpack(packed: nn.utils.rnn.PackedSequence, steps: int):
    return nn.utils.rnn.pad_packed_sequence(packed, total_length=steps)[0]


def activate(x, activation: tuple[str, float, float], clip: float | None = None):
    """`activation` is a name, as ONNX spells it, and its alpha and beta."""
    kind, alpha, beta = activation
    x = x if clip is None else x.clamp(-clip, clip)
    if kind == "Sigmoid":
        return x.sigmoid()
    if kind == "Tanh":
        return x.tanh()
    if kind == "HardSigmoid":
        return (alpha * x + beta).clamp(0, 1)
    if kind == "ScaledTanh":
        return alpha * (beta * x).tanh()
    if kind in ("Relu", "LeakyRelu"):
        return F.leaky_relu(x, alpha)
    if kind == "ThresholdedRelu":
        return x.masked_fill(x <= alpha, 0)
    if kind == "Elu":
        return F.elu(x, alpha)
    if kind == "Softsign":
        return F.softsign(x)
    return F.softplus(x) if kind == "Softplus" else alpha * x + beta


def run_lstm(
    x,
    h,
    c,
    weight_ih,
    weight_hh,
    activations: list[tuple[str, float, float]],
    bias: torch.Tensor | None = None,
    clip: float | None = None,
    peepholes: torch.Tensor | None = None,
    coupled: bool = False,
):
    """Every step's h and c. The gates are in the order input, output, forget, cell."""
    gate, candidate, output = activations
    if bias is not None:
        bias = bias.reshape(2, -1).sum(0)
    hs, cs = [], []
    for step in F.linear(x, weight_ih, bias).unbind():
        i, o, f, g = (step + F.linear(h, weight_hh)).chunk(4, dim=1)
        if peepholes is not None:
            i, f = i + peepholes.chunk(3)[0] * c, f + peepholes.chunk(3)[2] * c
        i = activate(i, gate, clip)
        f = 1 - i if coupled else activate(f, gate, clip)
        c = f * c + i * activate(g, candidate, clip)
        if peepholes is not None:
            o = o + peepholes.chunk(3)[1] * c
        h = activate(o, gate, clip) * activate(c, output)
        hs.append(h)
        cs.append(c)
    return torch.stack(hs), torch.stack(cs)


def run_gru(
    x,
    h,
    weight_ih,
    weight_hh,
    activations: list[tuple[str, float, float]],
    bias: torch.Tensor | None = None,
    clip: float | None = None,
    reset_after: bool = False,
):
    """Every step's h. The gates are in the order update, reset, candidate."""
    gate, candidate = activations
    bias = x.new_zeros(2 * weight_ih.shape[0]) if bias is None else bias
    bias_ih, bias_hh = bias.chunk(2)
    hs = []
    for step in F.linear(x, weight_ih, bias_ih).unbind():
        z, r, n = step.chunk(3, dim=1)
        hz, hr, hn = F.linear(h, weight_hh, bias_hh).chunk(3, dim=1)
        update, reset = activate(z + hz, gate, clip), activate(r + hr, gate, clip)
        if reset_after:
            hn = reset * hn
        else:
            hn = F.linear(reset * h, weight_hh.chunk(3)[2], bias_hh.chunk(3)[2])
        h = (1 - update) * activate(n + hn, candidate, clip) + update * h
        hs.append(h)
    return torch.stack(hs)


def run_rnn(
    x,
    h,
    weight_ih,
    weight_hh,
    activations: list[tuple[str, float, float]],
    bias: torch.Tensor | None = None,
    clip: float | None = None,
):
    """Every step's h."""
    if bias is not None:
        bias = bias.reshape(2, -1).sum(0)
    hs = []
    for step in F.linear(x, weight_ih, bias).unbind():
        h = activate(step + F.linear(h, weight_hh), activations[0], clip)
        hs.append(h)
    return torch.stack(hs)
