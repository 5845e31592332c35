# mypy: ignore-errors
import torch
import torch.nn.functional as F


def run_cell(cell, x, start, w, r, b, lengths=None, reverse=False, **options):
    """Run a cell over (steps, batch, features), in each direction that `w` has.

    Returns the outputs, as (steps, directions, batch, units), and the last states.
    """
    b = w.new_zeros(len(w), 2 * w.shape[1]) if b is None else b
    outputs, finals = [], []
    for way in range(len(w)):
        state, ys = [s[way] for s in start], [None] * len(x)
        own = {k: v[way] if torch.is_tensor(v) else v for k, v in options.items()}
        bias, state_bias = b[way].chunk(2)
        for t in reversed(range(len(x))) if way or reverse else range(len(x)):
            new = cell(F.linear(x[t], w[way], bias), state, r[way], state_bias, **own)
            ys[t] = new[0]
            if lengths is not None:
                going = (lengths > t)[:, None]
                ys[t] = torch.where(going, new[0], 0.0)
                new = [torch.where(going, *pair) for pair in zip(new, state)]
            state = new
        outputs.append(torch.stack(ys))
        finals.append(state)
    return torch.stack(outputs, 1), *map(torch.stack, zip(*finals))


def lstm_cell(x, state, r, bias, clip=torch.inf, peepholes=None):
    """The gates are in the order input, output, forget, cell."""
    h, c = state
    i, o, f, g = (x + F.linear(h, r, bias)).chunk(4, dim=1)
    to_i, to_o, to_f = (0, 0, 0) if peepholes is None else peepholes.chunk(3)
    i, f, g = (gate.clamp(-clip, clip) for gate in (i + to_i * c, f + to_f * c, g))
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return [(o + to_o * c).clamp(-clip, clip).sigmoid() * c.tanh(), c]


def gru_cell(x, state, r, bias, reset_after, clip=torch.inf):
    """The gates are in the order update, reset, candidate."""
    (h,) = state
    own, recurrent = x.chunk(3, dim=1), F.linear(h, r, bias).chunk(3, dim=1)
    update, reset = (
        (own[k] + recurrent[k]).clamp(-clip, clip).sigmoid() for k in (0, 1)
    )
    if reset_after:
        candidate = own[2] + reset * recurrent[2]
    else:
        candidate = own[2] + F.linear(reset * h, r.chunk(3)[2], bias.chunk(3)[2])
    return [(1 - update) * candidate.clamp(-clip, clip).tanh() + update * h]


def rnn_cell(x, state, r, bias, activation, clip=torch.inf):
    return [activation((x + F.linear(state[0], r, bias)).clamp(-clip, clip))]
