"""Verify live modules in real PyTorch, in each way that a side can be given, and print what came of each as JSON."""

import copy
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import regraft
from regraft.core.errors import RegraftError

FOLDER = Path(sys.argv[1])
IDS = torch.tensor([[3, 9, 4, 11, 17, 0, 0], [7, 12, 5, 0, 0, 0, 0], [2, 5, 8, 1, 6, 13, 19]])
TOKENS = {"ids": IDS, "mask": (IDS > 0).long()}
ROWS = np.random.default_rng(0).normal(size=(3, 12)).astype(np.float32)


def turned(x, halves):
    angles = torch.outer(torch.arange(x.shape[2]), 1e4 ** (-torch.arange(0, x.shape[3], 2) / x.shape[3]))
    a, b = x.chunk(2, -1) if halves else (x[..., ::2], x[..., 1::2])
    parts = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    return torch.cat(parts, -1) if halves else torch.stack(parts, -1).flatten(-2)


class Attention(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.qkv, self.out = wrong, nn.Linear(24, 72), nn.Linear(24, 24)

    def forward(self, x, mask):
        wrong, length = self.wrong, x.shape[1]
        q, k, v = (
            y.unflatten(-1, (2 if wrong == "heads" else 3, -1)).transpose(1, 2) for y in self.qkv(x).chunk(3, -1)
        )
        q, k = (turned(y, wrong != "rotary") for y in (q, k))
        seen = torch.ones(length, length, dtype=torch.bool).tril(length if wrong == "causal" else 0)
        seen = seen if wrong == "padding" else seen & mask.bool()[:, None, None]
        if wrong == "spelt":
            y = (q @ k.mT / 8**0.5).masked_fill(~seen, -torch.inf).softmax(-1) @ v
        else:
            y = F.scaled_dot_product_attention(q, k, v, seen, scale=1 if wrong == "scale" else None)
        return self.out((y if wrong == "merging" else y.transpose(1, 2)).reshape(x.shape))


class Norm(nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.offset, self.weight = offset, nn.Parameter(torch.randn(24) / 4)

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * (self.offset + self.weight)


class Block(nn.Module):
    def __init__(self, wrong):
        super().__init__()
        self.wrong, self.norm, self.attention = wrong, nn.LayerNorm(24), Attention(wrong)
        self.inner, self.up, self.down = Norm(int(wrong != "offset")), nn.Linear(24, 80), nn.Linear(40, 24)

    def forward(self, x, mask):
        if self.wrong == "post-norm":
            x = self.norm(x + self.attention(x, mask))
        else:
            y = self.norm(x)
            x = (y if self.wrong == "shortcut" else x) + self.attention(y, mask)
        gate, value = self.up(self.inner(x)).chunk(2, -1)[:: -1 if self.wrong == "halves" else 1]
        return x + self.down(F.silu(gate) * value)


class Decoder(nn.Module):
    def __init__(self, first=None, second=None):
        super().__init__()
        torch.manual_seed(0)
        self.start, self.words, self.places = 2 * (first == "positions"), nn.Embedding(20, 24), nn.Embedding(40, 24)
        self.blocks, self.head = nn.ModuleList([Block(first), Block(second)]), nn.Linear(24, 11)

    def forward(self, *, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]) + self.start)
        for block in self.blocks:
            x = block(x, mask)
        return {"logits": self.head(x), "pooled": x[:, 0]}


class Recurrent(nn.Module):
    def __init__(self, packed):
        super().__init__()
        torch.manual_seed(0)
        self.packed, self.words, self.head = packed, nn.Embedding(20, 5), nn.Linear(6, 4)
        self.lstm = nn.LSTM(5, 6, batch_first=True)

    def forward(self, ids, mask):
        x = self.words(ids)
        if self.packed:
            x = nn.utils.rnn.pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
        return self.head(self.lstm(x)[1][0][0])


def decoders(*wrong):
    return regraft.verify(Decoder(), against=Decoder(*wrong), input=TOKENS)


def dense(activation=nn.ReLU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 32), activation(), nn.Linear(32, 8))


def script(activation):
    path = FOLDER / f"my {activation}.py"
    path.write_text(f"""from torch import nn
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(12, 32), nn.{activation}(), nn.Linear(32, 8))
""")
    torch.save(dense().state_dict(), FOLDER / "net.pt")
    return [f"{path}:Net", FOLDER / "net.pt"]


def generated():
    regraft.convert(FOLDER / "two.onnx", output=FOLDER / "generated.py")
    return FOLDER / "generated.py"


def in_numpy(activation):
    w, b, v, c = (weight.detach().numpy() for weight in dense().parameters())
    return lambda x: activation(x @ w.T + b) @ v.T + c


class Dropping(nn.ReLU):
    def forward(self, x):
        return nn.functional.dropout(x.relu(), 0.3)


class Tagger(nn.Module):
    """With a `mix` of the gate, the state and the candidate, its GRU is an unrolled cell."""

    def __init__(self, mix=None):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.head, self.mix = nn.GRU(4, 6, batch_first=True), nn.Linear(6, 5), mix
        self.cell = nn.ModuleDict({"w": nn.Linear(4, 18), "u": nn.Linear(6, 18)})
        self.cell.w.weight, self.cell.u.weight, self.cell.w.bias, self.cell.u.bias = self.gru.parameters()

    def forward(self, x):
        if self.mix is None:
            return self.head(self.gru(x)[0])
        states = [x.new_zeros(len(x), 6)]
        for step in x.unbind(1):
            a, b = self.cell.w(step).chunk(3, 1), self.cell.u(states[-1]).chunk(3, 1)
            reset, update = (a[0] + b[0]).sigmoid(), (a[1] + b[1]).sigmoid()
            states.append(self.mix(update, states[-1], (a[2] + reset * b[2]).tanh()))
        return self.head(torch.stack(states[1:], 1))


class Spectrum(nn.Module):
    def __init__(self, conjugate):
        super().__init__()
        self.conjugate, self.layers = conjugate, dense()

    def forward(self, x):
        y = torch.fft.rfft(self.layers(x))
        return y.conj() if self.conjugate else y


def taggers(mix):
    return regraft.verify(Tagger(), against=Tagger(mix), shape=(2, 9, 4))


def wide(transposed):
    """So wide that trying every mistake of attention would spend the whole budget."""
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(768, 12, 8, batch_first=True)
    weight = block.self_attn.out_proj.weight
    weight.data = weight.data.T.contiguous() if transposed else weight.data
    return block


class Restless(nn.Module):
    """It changes what it can reach: its input, a buffer, a parameter, an attribute and a list."""

    def __init__(self, fails):
        super().__init__()
        self.fails, self.layers, self.norm, self.frozen = fails, dense(), nn.BatchNorm1d(8), nn.Dropout().eval()
        self.table, self.calls, self.seen = nn.Embedding(3, 8, max_norm=0.5), 0, []
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.seen.append(len(x))
        self.count += 1
        y = self.norm(self.layers(x.mul_(2))) + self.table(torch.tensor([1]))
        if self.fails:
            raise ValueError("no good")
        return y


def snapshot(module, x):
    parts = [(part.training, len(part._forward_hooks), len(part._forward_pre_hooks)) for part in module.modules()]
    return {
        "weights": {name: (id(w), w.data_ptr(), w.tolist()) for name, w in module.state_dict(keep_vars=True).items()},
        "modes and hooks": parts,
        "attributes": (module.calls, list(module.seen)),
        "input": x.tolist(),
        "settings": (torch.is_grad_enabled(), torch.backends.mha.get_fastpath_enabled()),
    }


def changes(fails):
    module, x = Restless(fails), torch.tensor(ROWS)
    before, other = snapshot(module, x), copy.deepcopy(module)
    outcome = described(lambda: regraft.verify(module, against=other, input=x))
    return [outcome, [key for key, value in snapshot(module, x).items() if value != before[key]]]


MISTAKES = "heads scale causal padding merging rotary positions post-norm shortcut offset halves spelt"
CASES = {
    **{wrong: lambda wrong=wrong: decoders(wrong) for wrong in MISTAKES.split()},
    "two faults": lambda: decoders("halves", "causal"),
    "packed": lambda: regraft.verify(Recurrent(True), against=Recurrent(True), input=(IDS, TOKENS["mask"])),
    "not packed": lambda: regraft.verify(Recurrent(True), against=Recurrent(False), input=TOKENS),
    "packed in the port": lambda: regraft.verify(Recurrent(False), against=Recurrent(True), input=TOKENS),
    "dropout": lambda: regraft.verify(dense(), against=dense(Dropping), input=ROWS),
    "cell": lambda: taggers(lambda z, h, n: (1 - z) * n + z * h),
    "update gate": lambda: taggers(lambda z, h, n: z * n + (1 - z) * h),
    "odd cell": lambda: taggers(lambda z, h, n: z * n + h * h),
    "wide": lambda: regraft.verify(wide(False), against=wide(True), shape=(1, 15, 768)),
    "function": lambda: regraft.verify(dense(), against=in_numpy(lambda x: np.maximum(x, 0)), input=ROWS),
    "wrong function": lambda: regraft.verify(dense(), against=in_numpy(np.tanh), input=ROWS),
    "script": lambda: regraft.verify(*script("ReLU"), against=dense(), input=ROWS),
    "wrong script": lambda: regraft.verify(*script("ReLU"), against=script("Tanh"), shape={"input": (2, 12)}),
    "generated port": lambda: regraft.verify(regraft.load(FOLDER / "two.onnx"), against=generated()),
    "generated source": lambda: regraft.verify(generated(), against=regraft.load(FOLDER / "two.onnx")),
    "complex": lambda: regraft.verify(Spectrum(False), against=Spectrum(False), input=ROWS),
    "conjugate": lambda: regraft.verify(Spectrum(False), against=Spectrum(True), input=ROWS),
    "no input": lambda: regraft.verify(dense(), against=dense()),
    "misspelt keyword": lambda: regraft.verify(Decoder(), against=Decoder(), input=TOKENS | {"maks": IDS}),
}


def described(verify):
    """Each fault's kind of cause and its layer in the port, or the words of a refusal."""
    try:
        return [[fault.cause.kind, fault.first.port_layer] for fault in verify().faults]
    except RegraftError as refusal:
        return str(refusal)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {case: described(CASES[case]) for case in sys.argv[2:] or CASES}
    print(json.dumps(found | {"restless": changes(False), "failing": changes(True)}))
