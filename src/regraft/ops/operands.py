"""Operands in the form that ONNX wants, and the integers in those that must be known before the run."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from regraft.core.dtypes import DType, is_float
from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.graph.builder import Builder
from regraft.graph.common import Value

Integers = Value | Sequence[int | Value]  # a tensor, or its entries

MOST_RESULTS = 1 << 16  # of one op


def within(name: str, value: int, lowest: int, highest: int) -> int:
    if not lowest <= value <= highest:
        raise RegraftError(f"{name}={value} is not supported", f"it must be from {lowest} to {highest:,}")
    return value


def integer(g: Builder, x: int | Value, what: str) -> int:
    return x if isinstance(x, int) else int(g.require(x, what).item())


def integers(g: Builder, x: Value, what: str) -> list[int]:
    return [int(n) for n in g.require(x, what).flat]


def axis_of(g: Builder, x: Value, axis: int | Value) -> int:
    """An axis of `x`, counted from the front."""
    index, rank = integer(g, axis, "the axis"), g.rank(x)
    if not -rank <= index < rank:
        raise RegraftError(f"an input of shape {shape_text(g.shape(x))} has no axis {index}")
    return index % rank


def scalar(g: Builder, x: int | Value) -> Value:
    return g.op("Reshape", x, [])


def vector(g: Builder, x: Integers) -> Value:
    """Integers of any rank, as the int64 vector that ONNX wants."""
    return g.op("Reshape", g.cast(x, np.int64), [-1]) if isinstance(x, Value) else g.ints(x)


def ranked(g: Builder, x: Value, rank: int) -> Value:
    """`x`, whose rank the op implies."""
    return g.declare(x, (None,) * rank)


def limits(dtype: DType) -> Any:
    """Has `.min` and `.max`, and `.eps` for a float. NumPy's own do not know bfloat16."""
    return ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)  # type: ignore[no-untyped-call]
