"""Where a framework's kernels stop on bad input, and ONNX's would go on. A check that is settled leaves no node."""

import numpy as np

from regraft.core.text import shape_text
from regraft.core.traversal import reach
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.graph.type_inference import Misfit
from regraft.ops.sizes import Size


def require(g: Builder, x: Value, message: str, *conditions: Term | bool) -> Value:
    """`x`, if all of each condition holds."""
    for condition in conditions:
        x = g.guard(x, condition.value if isinstance(condition, Term) else g.constant(bool(condition)), message)
    return x


def in_range(g: Builder, indices: Value, count: Size | Term, what: str) -> Value:
    """`indices`, if each is at least 0 and below `count`."""
    wide = Term(g, indices).cast(np.int64)
    return require(g, indices, f"{what} is out of range", (wide >= 0) & (wide < count))


def require_finite(g: Builder, x: Value, message: str = "") -> Value:
    """x - x is NaN unless x is finite, and a sum keeps that."""
    total = (Term(g, x) - x).op("ReduceSum", keepdims=0)
    return require(g, x, " ".join(f"{message} (a value is NaN or infinite)".split()), total == 0)


def same_shape(g: Builder, *xs: Value) -> None:
    """For an op that does not broadcast, where ONNX's does."""
    shapes = [g.shape(x) for x in xs if x.shape is not None]
    if len(set(map(len, shapes))) > 1 or any(len(set(sizes) - {None}) > 1 for sizes in zip(*shapes, strict=True)):
        raise Misfit(f"its inputs must have one shape, but have {' and '.join(map(shape_text, shapes))}")


def is_fed(x: Value) -> bool:
    """Whether `x` depends on the values of an input, and not only on shapes and constants."""

    def read_for(value: Value) -> list[Value]:
        node = value.producer()
        return [] if node is None or node.op_type in ("Shape", "Size") else [y for y in node.inputs if y is not None]

    return any(value.producer() is None and value.const_value is None for value in reach([x], read_for))
