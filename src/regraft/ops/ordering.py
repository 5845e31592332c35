"""Sorting and searching."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.indexing import true_indices
from regraft.ops.operands import ranked
from regraft.ops.sizes import fixed, number
from regraft.ops.slicing import part

_INT32 = np.dtype(np.int32)


def top_k(g: Builder, x: Value, k: int | Value, *, index_dtype: DType = _INT32) -> list[Value]:
    """The largest values along the last axis, in order, and their indices."""
    count = number(g, k)
    if count == 0:  # which ONNX does not allow
        nothing = part(g, x, -1, 0, 0)
        return [nothing, g.cast(nothing, index_dtype)]
    results = g.ops("TopK", 2, x, g.ints([count]))
    if x.shape is not None:
        results = [g.declare(y, (*g.shape(x)[:-1], *fixed([count]))) for y in results]
    return [results[0], g.cast(results[1], index_dtype)]


def in_top_k(g: Builder, predictions: Value, targets: Value, k: int | Value) -> Value:
    """Ties count in the target's favour. A row that is not all finite, or a target out of range, does not."""
    scores, target = Term(g, ranked(g, predictions, 2)), Term(g, targets).cast(np.int64).op("Unsqueeze", [1])
    valid = (target >= 0) & (target < g.size(predictions, 1))
    own = scores.op("GatherElements", where(valid, target, 0), axis=1)
    ahead, broken = (x.cast(np.int64).op("ReduceSum", [1]) for x in (scores > own, ~(abs(scores) < np.inf)))
    return (valid & (broken == 0) & (ahead < number(g, k))).op("Squeeze", [1]).value


def unique(g: Builder, x: Value, *, axis: int | None = None, index_dtype: DType = _INT32) -> list[Value]:
    """The values in the order in which they first occur, the index of each of `x` among them, and their counts."""
    values, _, places, counts = g.ops("Unique", 4, x, sorted=0, axis=axis)
    places = g.declare(places, (g.shape(ranked(g, x, 1) if axis is None else x)[axis or 0],))
    return [ranked(g, values, g.rank(x)), *(g.cast(y, index_dtype) for y in (places, counts))]


def difference(g: Builder, x: Value, unwanted: Value, *, index_dtype: DType = _INT32) -> list[Value]:
    matches = Term(g, ranked(g, x, 1)).op("Unsqueeze", [1]) == unwanted
    places = true_indices(g, (matches.cast(np.int64).op("ReduceSum", [1], keepdims=0) == 0).value)
    return [g.op("Gather", x, places), g.cast(places, index_dtype)]


def bucketise(g: Builder, x: Value, bounds: Sequence[float]) -> Value:
    """For each value, how many of the bounds it has reached, in int32."""
    boundaries = np.array(bounds, np.float32)
    common = np.float64 if g.dtype(x) == np.float64 else np.float32
    passed = g.op("Not", g.op("Less", g.op("Unsqueeze", g.cast(x, common), [-1]), boundaries.astype(common)))
    return g.op("ReduceSum", g.cast(passed, np.int32), [-1], keepdims=0)
