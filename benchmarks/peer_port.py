"""Run in the `torch` oracle, as `peer_port.py port|verify MODEL WEIGHTS`. It prints the CPU seconds of that call.

MODEL is resnet50, distilgpt2, or the number of blocks of a narrow GPT.
"""

import sys
import time

import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional as F

import regraft


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        y = self.first(x)
        parts = (
            layer(y).unflatten(-1, (self.heads, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        x = x + self.out(F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x)), approximate="tanh"))


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.n_embd
        self.words, self.places = nn.Embedding(config.vocab_size, width), nn.Embedding(config.n_positions, width)
        self.blocks = nn.Sequential(*(Block(width, config.n_head) for _ in range(config.n_layer)), nn.LayerNorm(width))

    def forward(self, tokens):
        return self.blocks(self.words(tokens) + self.places.weight[: tokens.shape[1]]) @ self.words.weight.T


def pair(model):
    if model == "resnet50":
        target = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
        return torchvision.models.resnet50(), target, torch.randn(1, 3, 224, 224)
    narrow = {"vocab_size": 500, "n_embd": 64, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
    config = (
        transformers.GPT2Config(n_layer=6)
        if model == "distilgpt2"
        else transformers.GPT2Config(n_layer=int(model), **narrow)
    )
    return transformers.GPT2LMHeadModel(config), GPT(config), torch.randint(config.vocab_size, (2, 32))


def main(job, model, weights):
    torch.manual_seed(0)
    source, target, x = pair(model)
    if job == "verify":
        target.load_state_dict(torch.load(weights, mmap=True))
    start = time.process_time()
    if job == "verify":
        assert regraft.verify(source, against=target, input=x)
    else:
        assert regraft.port(source, into=target, input=x, output=weights)
    print(time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
