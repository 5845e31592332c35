"""Reductions, and searches along an axis."""

import math

import numpy as np

from regraft.core.dtypes import is_float
from regraft.formats.torch_source.ops.arithmetic import converted
from regraft.formats.torch_source.syntax import Expr, name, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, dtype_of, shape_of, static_shape
from regraft.graph.numpy_ops import REDUCTIONS


@translates(*REDUCTIONS)
def reduce(
    t: Translator, x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Expr:
    before, method, after = REDUCTIONS[t.node.op_type]
    y = _elements(t, x, before, method)
    if axes is not None and static_shape(axes) is None and noop_with_empty_axes and t.node.op_type == "ReduceSum":
        listed = t.let(t.sizes(axes), "dims", "list")  # as gradients undo a broadcast
        return Expr("choice", "", [y.sum(listed, bool(keepdims), dtype=y.dtype), listed, y])
    dims = [] if axes is None else t.ints(axes)
    if not dims and not noop_with_empty_axes and (keepdims or method == "logsumexp"):
        dims = list(range(t.rank(x)))
    keepdim = bool(keepdims) or None
    if method in ("amax", "amin") and 0 in (shape_of(x) or ()):  # PyTorch refuses to take the largest of nothing
        return torch.full_like(y.sum(dim=tuple(dims) or None, keepdim=keepdim, dtype=y.dtype), _start(x, method))
    if dims or not (noop_with_empty_axes or method == "logsumexp"):
        y = _reduced(t, x, y, method, dims, keepdim)
    y = y.attribute(after)() if after else y
    return converted(t, y, x) if _changes_dtype(x, before, method, after) else y


def _elements(t: Translator, x: Value, before: str, method: str) -> Expr:
    y = t(x).double() if not is_float(dtype_of(x)) and method in ("mean", "logsumexp") else t(x)
    y = y.float() if _needs_more_range(x, before, method) else y
    return y.attribute(before)() if before else y


def _needs_more_range(x: Value, before: str, method: str) -> bool:
    """A float16 result may be in range although the sum behind it is not."""
    return holds(x) == "float16" and (before == "square" or method in ("sum", "logsumexp"))


def _reduced(t: Translator, x: Value, y: Expr, method: str, dims: list[Number], keepdim: bool | None) -> Expr:
    if not dims:
        return y.attribute(method)()
    if method != "prod" or len(dims) == 1:
        return y.attribute(method)(dim=dims[0] if len(dims) == 1 else tuple(dims), keepdim=keepdim)
    if any(isinstance(dim, Expr) for dim in dims):
        raise Unsupported("its axes must be known before the run")
    for dim in sorted((dim % t.rank(x) for dim in dims), reverse=True):
        y = y.prod(dim=dim, keepdim=keepdim)
    return y


def _changes_dtype(x: Value, before: str, method: str, after: str) -> bool:
    """PyTorch sums and multiplies integers in int64."""
    if is_float(dtype_of(x)) or method in ("amax", "amin"):
        return _needs_more_range(x, before, method)
    return holds(x) != "int64" or bool(after) or method not in ("sum", "prod")


def _start(x: Value, method: str) -> float:
    if holds(x) == "bool" or is_float(dtype_of(x)):
        return method == "amin" if holds(x) == "bool" else math.inf if method == "amin" else -math.inf
    limits = np.iinfo(dtype_of(x))
    return limits.max if method == "amin" else limits.min


@translates("ArgMax", "ArgMin")
def position(t: Translator, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
    searched = t(x).flip(axis) if select_last_index else t(x)
    found = searched.attribute(t.node.op_type.lower())(dim=axis, keepdim=bool(keepdims) or None)
    return t.size(x, axis) - 1 - found if select_last_index else found


@translates("TopK")
def top_k(t: Translator, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Expr:
    return name("top_k")(t(x), t.number(k), dim=axis, largest=None if largest else False)


@translates("CumSum", "CumProd")
def cumulative(t: Translator, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Expr:
    dim = t.number(axis)
    y = t(x).flip(dim) if reverse else t(x)
    y = name("shifted")(y, dim, int(t.node.op_type == "CumProd")) if exclusive else y
    y = y.attribute(t.node.op_type.lower())(dim)
    y = y.flip(dim) if reverse else y
    return y if is_float(dtype_of(x)) or holds(x) == "int64" else converted(t, y, x)


@translates("LogCumSumExp")
def log_cumulative(t: Translator, x: Value, *, axis: int = 0) -> Expr:
    return t(x).logcumsumexp(axis)


@translates("NonZero")
def non_zero(t: Translator, x: Value) -> Expr:
    return torch.nonzero(t(x)).T


@translates("Unique")
def unique(t: Translator, x: Value, *, axis: int | None = None, sorted: int = 1) -> Expr:
    flat = t(x).flatten() if axis is None else t(x)
    found = name("unique")(flat, dim=axis or 0, by_value=bool(sorted))
    count = len(t.node.outputs)
    return found[0] if count == 1 else found[:count]
