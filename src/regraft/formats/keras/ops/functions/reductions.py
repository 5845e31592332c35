"""Reductions, running totals, norms, and the ops that group rows by a list of ids."""

import functools
from collections.abc import Callable

import numpy as np

from regraft.core.dtypes import is_float
from regraft.formats.keras.ops.functions.arguments import (
    along,
    axes_of,
    chosen,
    floating,
    operand,
    promoted,
    size_of,
    tensor,
    typed,
)
from regraft.formats.keras.ops.functions.elementwise import is_close
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json
from regraft.formats.keras.reading.values import EPSILON, INT
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, where
from regraft.ops import segments
from regraft.ops.losses import l2_loss
from regraft.ops.normalisation import unit_length
from regraft.ops.reductions import moments, reduce, running_product, running_sum
from regraft.ops.shapes import full_like, reshape, unsqueeze
from regraft.ops.slicing import END, part

Reduction = Callable[[Term, list[int], bool], Term]  # of a tensor, its axes, and whether to keep those


def _basic(kind: str, x: Term, axes: list[int], keep: bool) -> Term:
    g = x.g
    if kind in ("all", "any") or (kind in ("min", "max") and g.dtype(x.value).kind == "b"):
        x, kind = x.cast(bool), "all" if kind in ("all", "min") else "any"
    return Term(g, reduce(g, kind, x.value, axes, keep=keep))


_all, _any, _max, _mean, _min, _prod, _sum, _length = (
    functools.partial(_basic, kind) for kind in ("all", "any", "max", "mean", "min", "prod", "sum", "euclidean_norm")
)


def _variance(x: Term, axes: list[int], keep: bool) -> Term:
    return Term(x.g, moments(x.g, x.value, axes, keep=keep)[1])


def _deviation(x: Term, axes: list[int], keep: bool) -> Term:
    return _variance(x, axes, keep).op("Sqrt")


def _log_sum_exp(x: Term, axes: list[int], keep: bool) -> Term:
    top = _max(x, axes, True)
    top = where(abs(top) < np.inf, top, 0)
    y = _sum((x - top).op("Exp"), axes, True).op("Log") + top
    return y if keep or not axes else y.op("Squeeze", axes)


def _not_nan(x: Term, blank: float) -> Term:
    return where(x.op("IsNaN"), blank, x) if is_float(x.g.dtype(x.value)) else x


def _nan_mean(x: Term, axes: list[int], keep: bool) -> Term:
    return _sum(_not_nan(x, 0), axes, keep) / _sum((~x.op("IsNaN")).like(x), axes, keep)


def _nan_variance(x: Term, axes: list[int], keep: bool) -> Term:
    centred = x - _nan_mean(x, axes, True)
    return _nan_mean(centred * centred, axes, keep)


def _nan_extreme(reduction: Reduction, blank: float, x: Term, axes: list[int], keep: bool) -> Term:
    y = reduction(_not_nan(x, blank), axes, keep)
    return where(_all(x.op("IsNaN"), axes, keep), np.nan, y) if is_float(x.g.dtype(x.value)) else y


def _summable(g: Builder, x: Json) -> Term:
    dtype = g.dtype(tensor(g, x))
    is_short = dtype.kind in "biu" and dtype.itemsize < 4
    return operand(g, x, (np.uint32 if dtype.kind == "u" else INT) if is_short else None)


def _reducing(reduction: Reduction, convert: Callable[[Builder, Json], Term] = operand) -> Function:
    def function(g: Builder, x: Json, axis: Json = None, keepdims: bool = False) -> Term:
        y = convert(g, x)
        return reduction(y, axes_of(g, y.value, axis), bool(keepdims))

    return function


_REDUCE: dict[str, Reduction] = {
    **{"all": _all, "any": _any, "max": _max, "mean": _mean, "min": _min, "prod": _prod, "sum": _sum},
    **{"euclidean_norm": _length, "logsumexp": _log_sum_exp, "std": _deviation, "variance": _variance},
}
tf_functions({f"math.reduce_{name}": _reducing(reduction) for name, reduction in _REDUCE.items()})
keras_ops(
    {
        "All": _reducing(_all),
        "Any": _reducing(_any),
        "Logsumexp": _reducing(_log_sum_exp, floating),
        "Mean": _reducing(_mean, floating),
        "Nanmax": _reducing(functools.partial(_nan_extreme, _max, -np.inf)),
        "Nanmean": _reducing(_nan_mean, floating),
        "Nanmin": _reducing(functools.partial(_nan_extreme, _min, np.inf)),
        "Nanprod": _reducing(_prod, lambda g, x: _not_nan(_summable(g, x), 1)),
        "Nanstd": _reducing(lambda *given: _nan_variance(*given).op("Sqrt"), floating),
        "Nansum": _reducing(_sum, lambda g, x: _not_nan(_summable(g, x), 0)),
        "Nanvar": _reducing(_nan_variance, floating),
        "Ptp": _reducing(lambda *given: _max(*given) - _min(*given)),
        "Std": _reducing(_deviation, floating),
        "Sum": _reducing(_sum, _summable),
        "Var": _reducing(_variance, floating),
    }
)


def _extreme(op: str, g: Builder, x: Value, axis: Json = None, keepdims: bool = False, initial: Json = None) -> Term:
    y = _basic(op.lower(), Term(g, x), axes_of(g, x, axis), keepdims)
    return y if initial is None else y.op(op, initial)


@keras_op("Prod")
def product(g: Builder, x: Value, axis: Json = None, keepdims: bool = False, dtype: Json = None) -> Term:
    return _prod(Term(g, typed(g, x, dtype)) if dtype else _summable(g, x), axes_of(g, x, axis), keepdims)


@tf_function("math.count_nonzero")
def count_nonzero(g: Builder, x: Value, axis: Json = None, keepdims: bool = False, dtype: Json = "int64") -> Value:
    return typed(g, _sum(operand(g, x, bool).cast(np.int64), axes_of(g, x, axis), keepdims), dtype)


@keras_op("Average")
def average(g: Builder, x: Value, weights: Json = None, axis: Json = None) -> Term:
    axes = axes_of(g, x, axis)
    if weights is None:
        return _mean(floating(g, x), axes, False)
    y, shares = promoted(g, x, weights, real=True)
    if g.rank(shares.value) < g.rank(x):
        shares = Term(g, unsqueeze(g, shares.value, [at for at in range(g.rank(x)) if at not in axes]))
    return _sum(y * shares, axes, False) / _sum(shares, axes, False)


@tf_function("nn.moments")
@keras_op("Moments")
def mean_and_variance(
    g: Builder, x: Value, axes: Json, keepdims: bool = False, synchronized: bool = False
) -> list[Value]:
    return moments(g, x, axes_of(g, x, axes), keep=keepdims)


def _index(op: str, g: Builder, x: Json, axis: Json = 0, output_type: Json = "int64") -> Value:
    g.hint(skips_nan=True)
    x, at = along(g, x, axis)
    return typed(g, g.op(op, g.cast(x, INT) if g.dtype(x).kind == "b" else x, axis=at, keepdims=0), output_type)


def _numpy_index(op: str, g: Builder, x: Value, axis: Json = None, keepdims: bool = False) -> Value:
    return unsqueeze(g, _index(op, g, x, axis, "int32"), axes_of(g, x, axis) if keepdims else [])


def _nan_index(op: str, g: Builder, x: Value, axis: Json = None, keepdims: bool = False) -> Term:
    found = _numpy_index(op, g, _not_nan(Term(g, x), -np.inf if op == "ArgMax" else np.inf).value, axis, keepdims)
    return where(_all(floating(g, x).op("IsNaN"), axes_of(g, x, axis), keepdims), -1, found)


def _running(total: Callable[..., Value]) -> Function:
    return lambda g, x, axis=0, exclusive=False, reverse=False: total(g, x, axis, exclusive=exclusive, reverse=reverse)


def _numpy_running(total: Callable[..., Value], blank: float | None = None) -> Function:
    def function(g: Builder, x: Value, axis: Json = None, dtype: Json = None) -> Value:
        x = typed(g, x if blank is None else _not_nan(Term(g, x), blank), dtype)
        return total(
            g, *along(g, g.cast(x, INT) if g.dtype(x).kind == "b" else x, axis), exclusive=False, reverse=False
        )

    return function


@keras_op("Diff")
def difference(g: Builder, x: Value, n: int = 1, axis: int = -1) -> Value:
    for _ in range(chosen("n", n, *range(33))):
        later, earlier = Term(g, part(g, x, axis, 1, END)), part(g, x, axis, 0, -1)
        x = (later ^ earlier if g.dtype(x).kind == "b" else later - earlier).value
    return x


@keras_op("Trapezoid")
def trapezoid(g: Builder, y: Value, x: Json = None, dx: float = 1, axis: int = -1) -> Term:
    heights, at = along(g, floating(g, y), axis)
    widths = tensor(g, dx if x is None else x, g.dtype(heights))
    if x is not None:
        widths = unsqueeze(g, widths, [n for n in range(g.rank(y)) if n != at and g.rank(widths) == 1])
        widths = difference(g, widths, axis=at)
    return _sum((Term(g, part(g, heights, at, 1, END)) + part(g, heights, at, 0, -1)) * widths / 2, [at], False)


def vector_norm(x: Term, order: Json, axes: list[int], keep: bool) -> Term:
    if order in (None, 2, "euclidean", "fro"):
        return _length(x, axes, keep)
    if order in (np.inf, -np.inf):
        return (_max if order > 0 else _min)(abs(x), axes, keep)
    if order in (0, 1):
        return _sum(abs(x) if order else (x != 0).like(x), axes, keep)
    return _sum(abs(x).op("Pow", float(order)), axes, keep).op("Pow", 1 / order)


@tf_function("norm")
def norm(g: Builder, x: Json, ord: Json = None, axis: Json = None, keepdims: bool = False) -> Term:
    """Two axes are those of a matrix. Its norms that need singular values are not supported."""
    y = floating(g, x)
    axes = axes_of(g, y.value, axis)
    if axis is None or len(axes) != 2 or ord in (None, "euclidean", "fro"):
        return vector_norm(y, ord, axes, keepdims)
    summed, compared = axes if abs(chosen("ord", ord, 1, -1, np.inf, -np.inf)) == 1 else axes[::-1]
    y = (_max if ord > 0 else _min)(_sum(abs(y), [summed], True), [compared], True)
    return y if keepdims else y.op("Squeeze", axes)


@keras_op("Norm")
def numpy_norm(g: Builder, x: Value, ord: Json = None, axis: Json = None, keepdims: bool = False) -> Term:
    return norm(g, x, ord, axes_of(g, x, axis), keepdims)


@tf_function("linalg.normalize")
def unit_and_norm(g: Builder, x: Value, ord: Json = None, axis: Json = None) -> list[Term]:
    length = norm(g, x, ord, axis, True)
    return [Term(g, x) / length, length]


@tf_function("math.l2_normalize")
def l2_normalise(g: Builder, x: Json, axis: Json = None, epsilon: float = 1e-12) -> Value:
    y = floating(g, x).value
    return unit_length(g, y, axes_of(g, y, axis), epsilon)


@keras_op("Normalize")
def normalise(g: Builder, x: Value, axis: Json = -1, order: float = 2, epsilon: float | None = None) -> Term:
    y = floating(g, x)
    return y / larger(vector_norm(y, order, axes_of(g, x, axis), True), EPSILON if epsilon is None else epsilon)


@tf_function("clip_by_norm")
def clip_by_norm(g: Builder, x: Value, clip_norm: Json, axes: Json = None) -> Term:
    limit = operand(g, clip_norm, g.dtype(x))
    return limit * x / larger(_length(Term(g, x), axes_of(g, x, axes), True), limit)


def _sorted_segments(kind: str) -> Function:
    return lambda g, x, segment_ids: segments.sorted_segments(g, kind, x, tensor(g, segment_ids))


def _unsorted_segments(kind: str, g: Builder, x: Value, segment_ids: Json, num_segments: Json) -> Term:
    ids, count = tensor(g, segment_ids), size_of(g, num_segments)
    if kind not in ("mean", "sqrt_n"):
        return Term(g, segments.unsorted_segments(g, kind, x, ids, count))
    total, members = (Term(g, segments.unsorted_segments(g, "sum", y, ids, count)) for y in (x, full_like(g, x, 1)))
    return total / (larger(members, 1) if kind == "mean" else larger(members, 1).op("Sqrt"))


def _keras_segments(
    kind: str, g: Builder, x: Value, ids: Json, num_segments: Json = None, sorted: bool = False
) -> Term:
    ids = tensor(g, ids)
    if sorted:
        return Term(g, segments.sorted_segments(g, kind, x, ids, num_segments))
    return _unsorted_segments(kind, g, x, ids, segments.id_count(g, ids) if num_segments is None else num_segments)


_SEGMENTS = ("max", "min", "prod", "sum")
tf_functions(
    {
        **{f"math.segment_{kind}": _sorted_segments(kind) for kind in (*_SEGMENTS, "mean")},
        **{
            f"math.unsorted_segment_{kind}": functools.partial(_unsorted_segments, kind)
            for kind in (*_SEGMENTS, "mean", "sqrt_n")
        },
        "math.argmax": functools.partial(_index, "ArgMax"),
        "math.argmin": functools.partial(_index, "ArgMin"),
        "math.cumprod": _running(running_product),
        "math.cumsum": _running(running_sum),
        "math.zero_fraction": lambda g, x: reshape(g, (Term(g, x) == 0).cast(np.float32).op("ReduceMean").value, []),
        "nn.l2_loss": l2_loss,
    }
)
keras_ops(
    {
        **{f"Segment{kind.title()}": functools.partial(_keras_segments, kind) for kind in _SEGMENTS},
        "AllClose": lambda g, *xs, **limits: _reducing(_all)(g, is_close(g, *xs, **limits)),
        "Argmax": functools.partial(_numpy_index, "ArgMax"),
        "Argmin": functools.partial(_numpy_index, "ArgMin"),
        "CountNonzero": lambda g, x, axis=None: count_nonzero(g, x, axis, dtype="int32"),
        "Cumprod": _numpy_running(running_product),
        "Cumsum": _numpy_running(running_sum),
        "Max Amax": functools.partial(_extreme, "Max"),
        "Min Amin": functools.partial(_extreme, "Min"),
        "Nanargmax": functools.partial(_nan_index, "ArgMax"),
        "Nanargmin": functools.partial(_nan_index, "ArgMin"),
        "Nancumprod": _numpy_running(running_product, 1),
        "Nancumsum": _numpy_running(running_sum, 0),
    }
)
