"""Activations by name."""

import math
from collections.abc import Callable

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.joining import split

# Only names that mean the same in every framework. A "leaky" slope, a "hard_sigmoid" and a "gelu" do not.
ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    "elu": lambda x: x.op("Elu"),
    "log_sigmoid": lambda x: -(-x).op("Softplus"),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "relu": lambda x: x.op("Relu"),
    "relu6": lambda x: x.op("Clip", 0, 6),
    "selu": lambda x: x.op("Selu"),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "softplus": lambda x: x.op("Softplus"),
    "softsign": lambda x: x.op("Softsign"),
    "swish": lambda x: x * x.op("Sigmoid"),
    "tanh": lambda x: x.op("Tanh"),
    "tanh_shrink": lambda x: x - x.op("Tanh"),
}


def activate(g: Builder, x: Value, name: str) -> Value:
    return ACTIVATIONS[name](Term(g, x)).value


def glu(x: Term, axis: int = -1) -> Term:
    """The first half along `axis`, times the sigmoid of the second."""
    first, second = (Term(x.g, half) for half in split(x.g, x.value, 2, axis=axis))
    return first * second.op("Sigmoid")


def hard_shrink(x: Term, threshold: float = 0.5) -> Term:
    return where(abs(x) > threshold, x, 0)


def soft_shrink(x: Term, threshold: float = 0.5) -> Term:
    return x - x.op("Clip", -threshold, threshold)


def gelu(x: Term, approximate: bool = False) -> Term:
    """The approximate one has a tanh in the place of erf."""
    if approximate:
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1)
    return x * 0.5 * ((x / math.sqrt(2)).op("Erf") + 1)
