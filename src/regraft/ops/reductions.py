"""Reductions and running totals."""

from collections.abc import Sequence

from regraft.graph.builder import Builder
from regraft.graph.common import Value


def total(g: Builder, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    return g.op("ReduceSum", x, list(axes), keepdims=keep) if axes else x
