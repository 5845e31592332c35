"""One decoder, written twice, for docs/guides/porting-guide.md.

`Theirs` makes queries, keys and values in one product, head by head, and rotates neighbouring channels. `Mine` has
three layers for them, and rotates channels that lie half a head apart.
"""

import torch
from torch import nn
from torch.nn import functional as F

WORDS, WIDTH, HEAD = 100, 64, 16


def attend(q, k, v):
    """Each is (batch, time, heads, channels)."""
    y = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True)
    return y.transpose(1, 2).flatten(2)


def rotated(a, b):
    angles = torch.arange(a.shape[1])[:, None, None] * 10000 ** (-torch.arange(0, HEAD, 2) / HEAD)
    return a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()


class TheirBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.dense = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(self.ln(x)).unflatten(-1, (-1, 3 * HEAD)).chunk(3, -1)
        q, k = (torch.stack(rotated(y[..., 0::2], y[..., 1::2]), -1).flatten(-2) for y in (q, k))
        return x + self.dense(attend(q, k, v))


class MyBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

    def forward(self, x):
        y = self.norm(x)
        q, k, v = (layer(y).unflatten(-1, (-1, HEAD)) for layer in (self.query, self.key, self.value))
        q, k = (torch.cat(rotated(*y.chunk(2, -1)), -1) for y in (q, k))
        return x + self.out(attend(q, k, v))


class Theirs(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.wte = nn.Embedding(WORDS, WIDTH)
        self.h = nn.Sequential(*(TheirBlock() for _ in range(depth)))
        self.lm_head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        return self.lm_head(self.h(self.wte(tokens)))


class Mine(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(*(MyBlock() for _ in range(depth)))
        self.logits = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        return self.logits(self.blocks(self.words(tokens)))
