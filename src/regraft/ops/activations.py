"""Activations by name."""

from collections.abc import Callable

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term

# Only names that mean the same in every framework. A "leaky" slope, a "hard_sigmoid" and a "gelu" do not.
ACTIVATIONS: dict[str, Callable[[Term], Term]] = {
    "elu": lambda x: x.op("Elu"),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "relu": lambda x: x.op("Relu"),
    "relu6": lambda x: x.op("Clip", 0, 6),
    "selu": lambda x: x.op("Selu"),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "softplus": lambda x: x.op("Softplus"),
    "softsign": lambda x: x.op("Softsign"),
    "swish": lambda x: x * x.op("Sigmoid"),
    "tanh": lambda x: x.op("Tanh"),
}


def activate(g: Builder, x: Value, name: str) -> Value:
    return ACTIVATIONS[name](Term(g, x)).value
