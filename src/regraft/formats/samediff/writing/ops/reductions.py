"""Ops that work along axes."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.samediff.writing.program import FLOAT64, INT64, Program, Var, resized
from regraft.formats.samediff.writing.registry import OnnxNode, writes
from regraft.graph.numpy_ops import REDUCTIONS


def _axes(node: OnnxNode, x: Var, axes: Var | None) -> Sequence[int]:
    given = [] if axes is None else [axis % x.rank for axis in axes.known("the axes").ravel().tolist()]
    return given if given or node.attr("noop_with_empty_axes") else range(x.rank)


@writes(*(REDUCTIONS.keys() - {"ReduceLogSumExp"}))
def reduce(sd: Program, node: OnnxNode, x: Var, axes: Var | None = None) -> Var:
    before, method, after = REDUCTIONS[node.op]
    op = f"reduce_{method.removeprefix('a')}"
    if x.dtype.kind != "f" and (after or op == "reduce_mean"):
        x = sd.cast(x, FLOAT64)
    y = sd.reduce(op, sd.each(before, x) if before else x, _axes(node, x, axes), bool(node.attr("keepdims", 1)))
    return sd.cast(sd.each(after, y) if after else y, node.dtype)


@writes("ReduceLogSumExp")
def log_sum_exp(sd: Program, node: OnnxNode, x: Var, axes: Var | None = None) -> Var:
    if x.dtype.kind != "f":
        raise RegraftError(f"ND4J has no exponential of {x.dtype}")
    along = _axes(node, x, axes)
    top = sd.each("max_scalar", sd.reduce("reduce_max", x, along), np.finfo(x.dtype).min)
    total = sd.reduce("reduce_sum", sd.each("exp", sd.binary("subtract", x, top)), along)
    y = sd.binary("add", sd.each("log", total), top)
    return y if node.attr("keepdims", 1) else sd.squeeze(y, along)


@writes("GlobalAveragePool", "GlobalMaxPool")
def global_pool(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.reduce("reduce_mean" if node.op == "GlobalAveragePool" else "reduce_max", x, range(2, x.rank))


@writes("ArgMax", "ArgMin")
def arg_extreme(sd: Program, node: OnnxNode, x: Var) -> Var:
    axis = node.attr("axis", 0) % x.rank
    if last := node.attr("select_last_index"):
        x = sd.take(x, range(x.size(axis))[::-1], axis)
    y = sd.op(node.op.lower(), x, dtype=INT64, ints=[axis], shape=x.sizes[:axis] + x.sizes[axis + 1 :])
    if last:
        y = sd.each("rsub_scalar", y, x.size(axis) - 1)
    return sd.unsqueeze(y, [axis]) if node.attr("keepdims", 1) else y


def _to_last(sd: Program, x: Var, axis: int) -> Var:
    """Swap an axis with the last. Doing so again undoes it."""
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return sd.permute(x, order)


@writes("Softmax")
def softmax(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.op("softmax", x, ints=[node.attr("axis", -1) % x.rank])


@writes("LogSoftmax")
def log_softmax(sd: Program, node: OnnxNode, x: Var) -> Var:
    """ND4J's own takes the logarithm of the softmax, which underflows."""
    axes = [node.attr("axis", -1)]
    shifted = sd.binary("subtract", x, sd.reduce("reduce_max", x, axes))
    return sd.binary("subtract", shifted, sd.each("log", sd.reduce("reduce_sum", sd.each("exp", shifted), axes)))


@writes("CumSum")
def cumulative_sum(sd: Program, node: OnnxNode, x: Var, axis: Var) -> Var:
    along = axis.known("the axis").item() % x.rank
    floats = x if x.dtype.kind == "f" else sd.cast(x, FLOAT64)
    return sd.cast(sd.op("cumsum", floats, ints=[node.attr("exclusive", 0), node.attr("reverse", 0), along]), x.dtype)


@writes("TopK")
def top_k(sd: Program, node: OnnxNode, x: Var, k: Var) -> list[Var]:
    """ND4J's own orders equal values otherwise than ONNX, so the largest that is left is taken k times."""
    axis, count = node.attr("axis", -1) % x.rank, k.known("k").item()
    if count > 256:
        raise RegraftError(f"k is {count}, and at most 256 can be written")
    x = _to_last(sd, x, axis)
    last, left = x.rank - 1, sd.cast(x, FLOAT64)
    left = sd.each("max_scalar", left if node.attr("largest", 1) else sd.each("neg", left), np.finfo(np.float64).min)
    positions, values, indices = sd.constant(range(x.size(last))), [], []
    for _ in range(count):
        indices.append(sd.unsqueeze(sd.op("argmax", left, dtype=INT64, ints=[last], shape=x.sizes[:last]), [last]))
        taken = sd.binary("equals", indices[-1], positions)
        values.append(sd.reduce("reduce_sum", sd.select(taken, x, sd.like(x, 0)), [last]))
        left = sd.select(taken, sd.like(left, -np.inf), left)
    results = [sd.concat(parts, last) for parts in (values, indices)]
    for result in results:
        result.shape = resized(x, {last: count})
    return [_to_last(sd, result, axis) for result in results]
