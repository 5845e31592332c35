"""What every family needs: integer operands, known wholly, in part or not at all, and tensors made from them."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import DType, is_float
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.lower.registry import tensorflow_op

Size = int | Value  # a number if it is known, or else an int64 scalar

END = np.iinfo(np.int64).max  # as the end of a slice: all that is left
MOST_RESULTS = 1 << 16  # of one op


def register_renamed(names: Mapping[str, str]) -> None:
    """Ops that ONNX has as they are."""
    for name, onnx_name in names.items():
        tensorflow_op(name)(lambda g, node, *inputs, op=onnx_name: g.op(op, *inputs))


def register_formulas(formulas: Mapping[str, Callable[..., Any]]) -> None:
    """Ops with no attributes that are one formula over their inputs."""
    for name, formula in formulas.items():
        tensorflow_op(name)(lambda g, node, *inputs, formula=formula: compute(g, formula, *inputs))


def ignore(node: Node, *names: str) -> None:
    """These attributes cannot change a result: they tune a kernel, or switch a check on."""
    for name in names:
        node.attr(name, None)


def within(name: str, value: int, lowest: int, highest: int) -> int:
    if not lowest <= value <= highest:
        raise RegraftError(f"{name}={value} is not supported", f"it must be from {lowest} to {highest:,}")
    return value


def integer(g: Builder, x: Value, what: str) -> int:
    return int(g.require(x, what).item())


def integers(g: Builder, x: Value, what: str) -> list[int]:
    return [int(n) for n in g.require(x, what).flat]


def axis_of(g: Builder, x: Value, axis: int | Value) -> int:
    """An axis of `x`, counted from the front."""
    index, rank = axis if isinstance(axis, int) else integer(g, axis, "the axis"), g.rank(x)
    if not -rank <= index < rank:
        raise RegraftError(f"there is no axis {index} in an input of rank {rank}")
    return index % rank


def scalar(g: Builder, x: Value) -> Value:
    return g.op("Reshape", x, [])


def vector(g: Builder, x: Value) -> Value:
    """Integers of any rank, as the int64 vector that ONNX wants."""
    return g.op("Reshape", g.cast(x, np.int64), [-1])


def number(g: Builder, x: Value) -> Size:
    known = g.known(x)
    return scalar(g, g.cast(x, np.int64)) if known is None else int(known.item())


def entries(g: Builder, x: Value, count: int | None = None) -> list[Size]:
    """Each integer of a short tensor. `count` is how many there must be, where the op implies it."""
    flat = vector(g, x)
    (length,) = g.shape(g.declare(flat, (count,)))
    within("the length of a list of sizes", length or 0, 0, MOST_RESULTS)
    if (known := g.known(flat)) is not None:
        return [int(n) for n in known]
    if length is None:
        raise RegraftError("the length of a list of sizes is unknown", "fix the inputs with --shape or --pin")
    return [number(g, g.op("Gather", flat, index)) for index in range(length)]


def fixed(shape: Sequence[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


def product(g: Builder, factors: Sequence[Size]) -> Size:
    result: Size = compute(g, lambda *all_: functools.reduce(operator.mul, all_) if all_ else 1, *factors)
    return result


def ranked(g: Builder, x: Value, rank: int) -> Value:
    """`x`, whose rank the op implies."""
    return g.declare(x, (None,) * rank)


def reshape(g: Builder, x: Value, shape: Sequence[Size]) -> Value:
    return g.op("Reshape", x, g.ints(shape), allowzero=1)


def unsqueeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    return g.op("Unsqueeze", x, list(axes)) if axes else x


def move_axis(g: Builder, x: Value, source: int, target: int) -> Value:
    order = list(range(g.rank(x)))
    order.insert(target % len(order), order.pop(source))
    return g.transpose(x, order)


def part(g: Builder, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
    return g.op("Slice", x, g.ints([start]), g.ints([stop]), [axis], None if step == 1 else [step])


def count_to(g: Builder, stop: Size, start: Size = 0) -> Value:
    return g.op("Range", *(g.constant(n) if isinstance(n, int) else n for n in (start, stop, 1)))


def full(g: Builder, shape: Value | Sequence[Size], value: Any, dtype: DType) -> Value:
    wanted = vector(g, shape) if isinstance(shape, Value) else g.ints(shape)
    return g.op("ConstantOfShape", wanted, value=np.full(1, value, dtype))


def full_like(g: Builder, x: Value, value: Any) -> Value:
    return full(g, g.op("Shape", x), value, g.dtype(x))


def total(g: Builder, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    return g.op("ReduceSum", x, list(axes), keepdims=keep) if axes else x


def limits(dtype: DType) -> Any:
    """Has `.min` and `.max`, and `.eps` for a float. NumPy's own do not know bfloat16."""
    return ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)  # type: ignore[no-untyped-call]
