"""Reductions and sorting. Indices come out as floats."""

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import at_least_1d, dtype_of, flag, integer, integers, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import reductions
from regraft.ops.operands import axis_of
from regraft.ops.shapes import along, full_like, reshape

_NUMPY = {"_np_sum": "sum", "_np_prod": "prod", "_np_max": "max", "_np_min": "min", "_npi_mean": "mean"}


def _axes(g: Builder, node: Node, x: Value, name: str = "axis") -> list[int]:
    """No axes means all, even with `exclude`. Only in the NumPy operators does an empty tuple mean none."""
    if node.op in _NUMPY and node.attr(name, None) == ():
        return []
    listed, excluded = {axis_of(g, x, axis) for axis in integers(node, name)}, flag(node, "exclude")
    return [axis for axis in range(g.rank(x)) if not listed or (axis in listed) != excluded]


@mxnet_op("sum", "mean", "prod", "max", "min", "nansum", "nanprod", *_NUMPY)
def reduce(g: Builder, node: Node, x: Value) -> Value:
    kind, x = _NUMPY.get(node.op, node.op).removeprefix("nan"), g.cast(x, dtype_of(node, g.dtype(x)))
    node.choice("initial", None)
    if node.op.startswith("nan"):
        x = g.op("Where", g.op("IsNaN", x), float(kind == "prod"), x)
    y = reductions.reduce(g, kind, x, _axes(g, node, x), keep=flag(node, "keepdims"))
    return y if node.op in _NUMPY else at_least_1d(g, y)


@mxnet_op("norm")
def norm(g: Builder, node: Node, x: Value) -> Value:
    kind, x = ("euclidean_norm", x) if node.choice("ord", 2, 1) == 2 else ("sum", g.op("Abs", x))
    y = reductions.reduce(g, kind, x, _axes(g, node, x), keep=flag(node, "keepdims"))
    return g.cast(at_least_1d(g, y), dtype_of(node, g.dtype(x), "out_dtype"))


@mxnet_op("moments")
def moments(g: Builder, node: Node, x: Value) -> list[Value]:
    return [at_least_1d(g, y) for y in reductions.moments(g, x, _axes(g, node, x, "axes"), keep=flag(node, "keepdims"))]


@mxnet_op("_np_cumsum", "cumsum")
def running_sum(g: Builder, node: Node, x: Value) -> Value:
    terms, axis = along(g, g.cast(x, dtype_of(node, g.dtype(x))), node.attr("axis", None))
    return reductions.running_sum(g, terms, axis, exclusive=False, reverse=False)


@mxnet_op("argmax", "argmin", "argmax_channel")
def arg_extreme(g: Builder, node: Node, x: Value) -> Value:
    axis, keep = node.attr("axis", 1 if node.op == "argmax_channel" else None), flag(node, "keepdims")
    op = "ArgMin" if node.op == "argmin" else "ArgMax"
    if axis is None:
        y = reshape(g, g.op(op, reshape(g, x, [-1])), [1] * (g.rank(x) if keep else 1))
    else:
        y = at_least_1d(g, g.op(op, x, axis=axis, keepdims=keep))
    return g.cast(y, g.dtype(x))


@mxnet_op("topk", "sort", "argsort")
def top_k(g: Builder, node: Node, x: Value) -> list[Value]:
    is_top, (terms, axis) = node.op == "topk", along(g, x, node.attr("axis", -1))
    kind = node.choice("ret_typ", "value" if node.op == "sort" else "indices", "value", "indices", "both", "mask")
    count = integer(node, "k", 1) if is_top else 0
    need(count <= (g.shape(terms)[axis] or count), f"k={count} is more than its axis holds")
    wanted = g.ints([count if count > 0 else g.size(terms, axis)])
    values, places = g.ops("TopK", 2, terms, wanted, axis=axis, largest=not flag(node, "is_ascend", not is_top))
    if count <= 0:
        values, places = (g.declare(y, g.shape(terms)) for y in (values, places))
    indices = g.cast(places, dtype_of(node))
    if kind == "mask":
        mask = g.op("ScatterElements", full_like(g, terms, 0), places, full_like(g, values, 1), axis=axis)
        return [reshape(g, mask, g.sizes(x))]
    return {"value": [values], "indices": [indices], "both": [values, indices]}[kind]
