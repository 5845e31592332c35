"""Reading an op's arguments."""

from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.operands import scalar

_REQUIRED: Any = object()


def argument(node: Node, kind: str, position: int, default: Any = _REQUIRED) -> Any:
    """One of the `ints`, `floats` or `bools`."""
    values = node.attrs[kind]
    node.read.add(f"{kind}.{position + len(values) if position < 0 else position}")
    if position >= len(values) and default is _REQUIRED:
        raise RegraftError(f"it has {len(values)} {kind} as arguments, and needs {position + 1}")
    return values[position] if position < len(values) else default


def setting(node: Node, name: str, default: Any) -> Any:
    """A Java field. Numbered ops have no other place for some of their arguments."""
    return next(iter(node.attr("properties").get(name, ())), default)


def result_dtype(node: Node, slot: int = 0) -> DType:
    dtype: DType = node.attr("dtypes")[slot]
    return dtype


def promoted(g: Builder, node: Node, x: Value) -> Value:
    """Integers become floats before an op whose result is a float."""
    return g.cast(x, result_dtype(node)) if result_dtype(node).kind == "f" else x


def input_or_ints(g: Builder, node: Node, given: Value | None, first: int = 0) -> Value:
    """Where a file has both they agree, unless the importer met a computed input and left the integers stale."""
    return g.constant(node.attr("ints")[first:], np.int64) if given is None else given


def scalar_operand(g: Builder, node: Node, x: Value, given: Value | None) -> Value:
    """A second input replaces the stored scalar, of which the first float may be a copy."""
    node.ignore("floats.0")
    if given is not None:
        return scalar(g, g.cast(given, g.dtype(x)))
    stored = node.attr("scalar")
    number = argument(node, "floats", 0) if stored is None else stored.numpy().item()
    if g.dtype(x).kind != "f" and number % 1:
        raise RegraftError(f"it applies {number} to {g.dtype(x)}")
    return g.constant(number, g.dtype(x))
