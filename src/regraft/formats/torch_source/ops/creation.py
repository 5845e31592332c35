"""Ops that make a tensor from nothing but sizes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.formats.torch_source.syntax import Expr, expr, name, plain, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value


@translates("Shape")
def shape(t: Translator, x: Value, *, start: int = 0, end: int | None = None) -> object:
    if x.shape is None:
        return t.new("tensor", t.node.outputs[0], t(x).shape[start or None : end])
    return t.array([t.named_size(x, axis) for axis in range(t.rank(x))[start:end]])


@translates("Size")
def size(t: Translator, x: Value) -> object:
    return t.array([t.let_number(t(x).numel(), "count")]).reshape(())


@translates("ConstantOfShape")
def filled(t: Translator, shape: Value, *, value: ir.TensorProtocol | None = None) -> Expr:
    number = 0 if value is None else plain(value.numpy().flat[0])
    result = t.node.outputs[0]
    if number in (0, 1):
        return t.new("ones" if number else "zeros", result, t.sizes(shape))
    return t.new("full", result, t.sizes(shape), number)


@translates("Range")
def range_(t: Translator, start: Value, limit: Value, delta: Value) -> Expr:
    first, last, step = (t.number(value) for value in (start, limit, delta))
    if "float" not in holds(start) and first == 0 and step == 1 and (not isinstance(last, int) or last >= 0):
        return t.new("arange", start, last if isinstance(last, int) else name("max")(last, 0))
    low, high, stride = map(t.known, (start, limit, delta))
    if low is not None and high is not None and stride is not None:
        count: Number = max(int(np.ceil((high - low) / stride)), 0)
    elif "float" in holds(start):
        count = torch.ceil((t(limit) - t(start)) / t(delta)).clamp(min=0).item()
    else:
        count = name("max")(-((expr(first) - last) // step), 0)
    steps = t.new("arange", start, count)
    return expr(first - steps if step == -1 else (steps if step == 1 else steps * step) + first)


@translates("EyeLike")
def eye(t: Translator, x: Value, *, k: int = 0) -> Expr:
    return t.new("ones", t.node.outputs[0], t(x).shape).triu(k).tril(k)


@translates("RandomUniform", "RandomUniformLike")
def uniform(
    t: Translator, like: Value | None = None, *, shape: Sequence[int] = (), low: float = 0.0, high: float = 1.0
) -> Expr:
    return _scaled(_random(t, "rand", like, shape), high - low, low)


@translates("RandomNormal", "RandomNormalLike")
def normal(
    t: Translator, like: Value | None = None, *, shape: Sequence[int] = (), mean: float = 0.0, scale: float = 1.0
) -> Expr:
    return _scaled(_random(t, "randn", like, shape), scale, mean)


@translates("Bernoulli")
def bernoulli(t: Translator, x: Value) -> Expr:
    return torch.bernoulli(t(x)).to(t.dtype(t.node.outputs[0]))


@translates("Multinomial")
def multinomial(t: Translator, logits: Value, *, sample_size: int = 1) -> Expr:
    return torch.multinomial(t(logits).softmax(1), sample_size, replacement=True).to(t.dtype(t.node.outputs[0]))


def _random(t: Translator, maker: str, like: Value | None, shape: Sequence[int]) -> Expr:
    return t.new(maker, t.node.outputs[0], expr(tuple(shape)) if like is None else t(like).shape)


def _scaled(noise: Expr, scale: float, shift: float) -> Expr:
    noise = noise if scale == 1 else noise * scale
    return noise + shift if shift else noise
