"""Read a node's settings with the types that its operator gives them."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import DType, dtype_named
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.shapes import reshape

FLOAT = np.dtype(np.float32)


def need(holds: object, otherwise: str) -> None:
    if not holds:
        raise RegraftError(otherwise)


def flag(node: Node, name: str, default: bool = False) -> bool:
    value = node.choice(name, None, False, True)
    return default if value is None else bool(value)


def numbers(node: Node, name: str, *default: float) -> tuple[Any, ...]:
    """A lone number is a tuple of one. None and an empty tuple mean the default."""
    value = node.attr(name, None)
    need(not isinstance(value, str), f"{name}={value} is not a list of numbers")
    return (value if isinstance(value, tuple) else () if value is None else (value,)) or default


def integers(node: Node, name: str, *default: int) -> tuple[int, ...]:
    values = numbers(node, name, *default)
    need(all(isinstance(value, int) for value in values), f"{name}={values} is not a list of integers")
    return values


def integer(node: Node, name: str, default: int | None = None) -> int:
    value = node.attr(name) if default is None else node.attr(name, default)
    if not isinstance(value, int):
        raise RegraftError(f"{name}={value} is not an integer")
    return value


def dtype_of(node: Node, default: DType = FLOAT, name: str = "dtype") -> DType:
    given = node.attr(name, None)
    return default if given in (None, -1) else dtype_named(given)


def at_least_1d(g: Builder, y: Value) -> Value:
    """MXNet's own operators give the shape (1,) where NumPy gives ()."""
    return y if g.rank(y) else reshape(g, y, [1])
