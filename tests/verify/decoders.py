"""A decoder of two blocks as an ONNX graph. A setting changes one part of it, so the fault of a port is known."""

from dataclasses import dataclass, replace

import numpy as np

from tests.models import save_onnx
from tests.verify.networks import normal

LENGTH, WIDTH, TOKENS = 7, 24, 50
AHEAD = np.arange(LENGTH) - np.arange(LENGTH)[:, None]


@dataclass(frozen=True)
class Block:
    """Keys that lie `causal` or more places after a query are hidden from it."""

    heads: int = 3
    scale: float | None = None
    causal: int = 1
    padding: str = "Equal(mask, zero)"
    split: str = "transposed"
    merge: str = "transposed"
    roles: str = "qkv"
    rotary: str | None = None
    base: float = 1e4
    softmax: int = -1
    norm: str | None = "pre"
    centred: bool = True
    offset: float = 0
    shortcut: str = "@x"
    halves: str = "@gate, @value"


def ints(*values):
    return np.array(values, np.int64)


def norm(block, x, y):
    if block.centred:
        return f"{y} = LayerNormalization({x}, {y}_scale)"
    return f"""{y}_square = Pow({x}, two)
        {y}_mean = ReduceMean({y}_square, last)
        {y}_sum = Add({y}_mean, epsilon)
        {y}_root = Sqrt({y}_sum)
        {y}_unit = Div({x}, {y}_root)
        {y} = Mul({y}_unit, {y}_scale)"""


def heads(block, x, role):
    lines = f"@{role}_all = MatMul({x}, @w{role})\n"
    if block.split == "reshaped":
        lines += f"@{role}_heads = Reshape(@{role}_all, @heads_first)\n"
    else:
        lines += f"""@{role}_apart = Reshape(@{role}_all, @heads_last)
            @{role}_heads = Transpose<perm = [0, 2, 1, 3]>(@{role}_apart)\n"""
    if not block.rotary or role == "v":
        return lines + f"@{role} = Identity(@{role}_heads)\n"
    return f"""{lines} @{role}_minus = Neg(@{role}_heads)
        @{role}_both = Concat<axis = -1>(@{role}_heads, @{role}_minus)
        @{role}_partner = Gather<axis = -1>(@{role}_both, @partners)
        @{role}_cos = Mul(@{role}_heads, @cos)
        @{role}_sin = Mul(@{role}_partner, @sin)
        @{role} = Add(@{role}_cos, @{role}_sin)\n"""


def attention(block, x):
    order = {"transposed": [0, 2, 1, 3], "reshaped": [0, 1, 2, 3], "features-first": [0, 2, 3, 1]}[block.merge]
    return f"""{"".join(heads(block, x, role) for role in "qkv")}
        @keys = Transpose<perm = [0, 1, 3, 2]>(@k)
        @scores = MatMul(@q, @keys)
        @scaled = Mul(@scores, @scale)
        @padded = {block.padding}
        @padded_keys = Unsqueeze(@padded, middle)
        @hidden = Or(@padded_keys, @later)
        @masked = Where(@hidden, least, @scaled)
        @weights = Softmax<axis = {block.softmax}>(@masked)
        @context = MatMul(@weights, @v)
        @ordered = Transpose<perm = {order}>(@context)
        @merged = Reshape(@ordered, whole)
        @attended = MatMul(@merged, @wo)"""


def block_text(block):
    if block.norm == "pre":
        first = f"{norm(block, '@x', '@norm')} {attention(block, '@norm')} @h = Add({block.shortcut}, @attended)"
    elif block.norm is None:
        first = f"{attention(block, '@x')} @h = Add(@x, @attended)"
    else:
        first = (
            f"{attention(block, '@x')} @sum = Add(@x, @attended) {norm(block, '@sum', '@norm')} @h = Identity(@norm)"
        )
    return f"""{first}
        @inner = LayerNormalization(@h, @inner_scale)
        @up = MatMul(@inner, @wup)
        {block.halves} = Split<axis = -1, num_outputs = 2>(@up)
        @sigmoid = Sigmoid(@gate)
        @open = Mul(@gate, @sigmoid)
        @gated = Mul(@open, @value)
        @down = MatMul(@gated, @wdown)"""


def block_weights(block, seed):
    size = WIDTH // block.heads
    features = np.arange(size)
    angles = np.outer(np.arange(LENGTH), block.base ** (-features[::2] / size))
    if block.rotary == "halves":
        angles, partners = np.tile(angles, 2), np.r_[size + features[size // 2 :], features[: size // 2]]
    else:
        angles, partners = np.repeat(angles, 2, 1), np.where(features % 2, features - 1, size + features + 1)
    shapes = {f"w{role}": (WIDTH, WIDTH) for role in (*block.roles, "o")} | {"wup": (WIDTH, 80), "wdown": (40, WIDTH)}
    return {name: normal(*shape, seed=seed + at, scale=0.2) for at, (name, shape) in enumerate(shapes.items())} | {
        "norm_scale": 1 + block.offset + normal(WIDTH, seed=seed + 7, scale=0.2),
        "inner_scale": 1 + normal(WIDTH, seed=seed + 8, scale=0.2),
        "scale": np.array(block.scale or size**-0.5, np.float32),
        "later": block.causal <= AHEAD,
        "heads_first": ints(0, block.heads, LENGTH, size),
        "heads_last": ints(0, LENGTH, block.heads, size),
        "partners": partners,
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
    }


def decoder(path, both=None, first=None, second=None, start=0):
    """The settings are for `both` blocks, or for one. Positions count from `start`."""
    weights = {
        "tokens": normal(TOKENS, WIDTH),
        "places": normal(LENGTH + 4, WIDTH, seed=1),
        "positions": np.arange(LENGTH) + start,
        "head": normal(WIDTH, 11, seed=2, scale=0.2),
        **{"zero": np.array(0), "last": ints(-1), "middle": ints(1, 2), "whole": ints(0, LENGTH, WIDTH)},
        **{name: np.array(x, np.float32) for name, x in {"two": 2, "epsilon": 1e-5, "least": -1e9}.items()},
    }
    text = "words = Gather(tokens, ids) place = Gather(places, positions) b0_x = Add(words, place)"
    for at, changed in enumerate((first, second)):
        block = replace(Block(**both or {}), **changed or {})
        text += f" {block_text(block)} b{at + 1}_x = Add(@h, @down)".replace("@", f"b{at}_")
        weights |= {f"b{at}_{name}": array for name, array in block_weights(block, 10 + 10 * at).items()}
    inputs = f"int64[N, {LENGTH}] ids, int64[N, {LENGTH}] mask"
    text = f"net ({inputs}) => (float[N, {LENGTH}, 11] y) {{ {text} y = MatMul(b2_x, head) }}"
    return save_onnx(path, text, {name: array for name, array in weights.items() if name in text})
