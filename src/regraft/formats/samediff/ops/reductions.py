"""Reductions. The numbered ones keep their axes in `dimensions`, unless a second input gives them."""

from collections.abc import Callable

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, promoted, result_dtype, setting
from regraft.formats.samediff.schema import ALL_AXES
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute
from regraft.ops import ordering, segments
from regraft.ops.operands import integers
from regraft.ops.reductions import moments, reduce, running_product, running_sum
from regraft.ops.shapes import reshape
from regraft.ops.sizes import product

# Each is given `r(kind, x)`, which reduces along the op's axes, and then its inputs.
_OF_ONE: dict[str, Callable[..., Term]] = {
    "reduce_sum": lambda r, x: r("sum", x),
    "reduce_mean": lambda r, x: r("mean", x),
    "reduce_max": lambda r, x: r("max", x),
    "reduce_min": lambda r, x: r("min", x),
    "reduce_prod": lambda r, x: r("prod", x),
    "any": lambda r, x: r("any", x.cast(bool)),
    "all": lambda r, x: r("all", x.cast(bool)),
    "asum": lambda r, x: r("sum", abs(x)),
    "amean": lambda r, x: r("mean", abs(x)),
    "amax": lambda r, x: r("max", abs(x)),
    "amin": lambda r, x: r("min", abs(x)),
    "reduce_norm1": lambda r, x: r("sum", abs(x)),
    "reduce_norm2": lambda r, x: r("sum", x * x).op("Sqrt"),
    "reduce_normmax": lambda r, x: r("max", abs(x)),
    "reduce_sqnorm": lambda r, x: r("sum", x * x),
    "entropy": lambda r, x: -r("sum", x * x.op("Log")),
    "logentropy": lambda r, x: (-r("sum", x * x.op("Log"))).op("Log"),
    "countNonZero": lambda r, x: r("sum", (x != 0).cast(np.int64)),
    "countZero": lambda r, x: r("sum", (x == 0).cast(np.int64)),
}
_OF_TWO: dict[str, Callable[..., Term]] = {
    "dot": lambda r, a, b: r("sum", a * b),
    "manhattan": lambda r, a, b: r("sum", abs(a - b)),
    "euclidean": lambda r, a, b: r("sum", (a - b) * (a - b)).op("Sqrt"),
    "cosinesimilarity": lambda r, a, b: r("sum", a * b) / (r("sum", a * a) * r("sum", b * b)).op("Sqrt"),
    "cosinedistance": lambda r, a, b: 1 - _OF_TWO["cosinesimilarity"](r, a, b),
    "jaccarddistance": lambda r, a, b: 1 - r("sum", a.op("Min", b)) / r("sum", a.op("Max", b)),
    "hammingdistance": lambda r, a, b: r("mean", (a != b).like(a)),
}


def _axes(g: Builder, node: Node, x: Value, kind: str, given: Value | None) -> Value:
    """No stored axes means all of them, but an empty input means none."""
    if given is not None:
        node.ignore("ints", "dimensions")
        return given
    stored = node.attr(kind)
    return g.constant(range(g.rank(x)) if stored in ((), (ALL_AXES,)) else stored, np.int64)


def _keeps(node: Node) -> bool:
    node.ignore("bools.1")  # Java always sets it, to mark the newer form of the axes
    return bool(setting(node, "keepDims", argument(node, "bools", 0, False)))


def _reducer(g: Builder, axes: Value, keep: bool) -> Callable[[str, Term], Term]:
    return lambda kind, x: Term(g, reduce(g, kind, x.value, axes, keep=keep))


@samediff_op(*_OF_ONE)
def reduction(g: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    reducer = _reducer(g, _axes(g, node, x, "dimensions", axes), _keeps(node))
    return _OF_ONE[node.op](reducer, Term(g, promoted(g, node, x))).value


@samediff_op(*_OF_TWO)
def distance(g: Builder, node: Node, a: Value, b: Value, axes: Value | None = None) -> Value:
    reducer = _reducer(g, _axes(g, node, a, "dimensions", axes), _keeps(node))
    return _OF_TWO[node.op](reducer, *(Term(g, promoted(g, node, x)) for x in (a, b))).value


@samediff_op("moments")
def mean_and_variance(g: Builder, node: Node, x: Value, axes: Value | None = None) -> list[Value]:
    keep = argument(node, "bools", 0, argument(node, "floats", 0, 0) > 0)
    return moments(g, promoted(g, node, x), _axes(g, node, x, "ints", axes), keep=keep)


@samediff_op("var", "std")
def spread(g: Builder, node: Node, x: Value, given: Value | None = None) -> Value:
    x, axes = promoted(g, node, x), _axes(g, node, x, "dimensions", given)
    variance = moments(g, x, axes, keep=_keeps(node))[1]
    if setting(node, "biasCorrected", False):
        count = g.cast(g.ints([product(g, [g.size(x, axis) for axis in integers(g, axes, "the axes")])]), g.dtype(x))
        variance = compute(g, lambda v, n: v * n / (n - 1), variance, g.op("Reshape", count, []))
    return g.op("Sqrt", variance) if node.op == "std" else variance


@samediff_op("reduce_logsumexp")
def log_sum_exp(g: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    keep = argument(node, "floats", 0, argument(node, "bools", 0, False))
    return g.op("ReduceLogSumExp", x, g.ints([_axes(g, node, x, "ints", axes)]), keepdims=bool(keep))


@samediff_op("argmax", "argmin", "imax", "imin")
def arg_extreme(g: Builder, node: Node, x: Value, given: Value | None = None) -> Value:
    """Over several axes, the index counts through all of them."""
    kind = "ints" if node.op.startswith("arg") else "dimensions"
    axes = sorted(axis % g.rank(x) for axis in integers(g, _axes(g, node, x, kind, given), "the axes"))
    op, shape = "ArgMax" if node.op.endswith("max") else "ArgMin", g.sizes(x)
    if len(axes) == 1:
        return g.op(op, x, axis=axes[0], keepdims=_keeps(node))
    others = [axis for axis in range(len(shape)) if axis not in axes]
    kept, searched = [shape[i] for i in others], product(g, [shape[i] for i in axes])
    rows = reshape(g, g.transpose(x, others + axes), [*kept, searched])
    y = g.op(op, rows, axis=-1, keepdims=0)
    return g.op("Unsqueeze", y, axes) if _keeps(node) else y


@samediff_op("cumsum", "cumprod")
def cumulative(g: Builder, node: Node, x: Value, given: Value | None = None) -> Value:
    exclusive, reverse, *axes = node.attr("ints") or node.attr("bools")
    if given is None and len(axes) != 1:
        raise RegraftError(f"it runs along {len(axes) or 'all'} axes, and only one is supported")
    running = running_sum if node.op == "cumsum" else running_product
    return running(g, x, given or axes[0], exclusive=bool(exclusive), reverse=bool(reverse))


@samediff_op("top_k")
def top_k(g: Builder, node: Node, x: Value, k: Value | None = None) -> list[Value]:
    return ordering.top_k(g, x, k or argument(node, "ints", -1))


@samediff_op("in_top_k")
def in_top_k(g: Builder, node: Node, scores: Value, targets: Value, k: Value | None = None) -> Value:
    return ordering.in_top_k(g, scores, targets, k or argument(node, "ints", 0))


@samediff_op("zero_fraction")
def zero_fraction(g: Builder, node: Node, x: Value) -> Value:
    return g.op("ReduceMean", g.cast(g.op("Equal", x, 0), result_dtype(node)), keepdims=0)


@samediff_op(*(f"unsorted_segment_{name}" for name in ("sum", "prod", "max", "min")))
def unsorted_segments(g: Builder, node: Node, x: Value, ids: Value, count: Value | None = None) -> Value:
    return segments.unsorted_segments(g, node.op.rpartition("_")[2], x, ids, count or argument(node, "ints", 0))


@samediff_op("segment_max", "segment_mean", "segment_min", "segment_prod", "segment_sum")
def sorted_segments(g: Builder, node: Node, x: Value, ids: Value) -> Value:
    return segments.sorted_segments(g, node.op.removeprefix("segment_"), x, ids)
