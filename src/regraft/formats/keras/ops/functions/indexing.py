"""Slices, gathers, scatters, one-hot codes, sorting and searching."""

import functools

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras.ops.functions.arguments import (
    alike,
    along,
    axes_of,
    chosen,
    flat,
    floating,
    listed,
    operand,
    promoted,
    shape_of,
    size_of,
    tensor,
    typed,
)
from regraft.formats.keras.ops.functions.graph_ops import graph_op
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json
from regraft.formats.keras.reading.values import INT, dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, smaller, where
from regraft.ops import indexing, ordering, slicing
from regraft.ops.reductions import reduce
from regraft.ops.shapes import reshape, unsqueeze
from regraft.ops.sizes import Size, entries, product


def _subscript(g: Builder, x: Value, key: Json) -> Value:
    """Python's indexing. Keras 2 writes a slice as a dict."""
    items = key if isinstance(key, list | tuple) else [key]
    items = [slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item for item in items]
    if any(isinstance(item, list | tuple) or getattr(item, "shape", ()) for item in items):
        if len(items) > 1 or items[0] is not key:
            raise RegraftError("an array of indices is supported only as the whole index")
        return boolean_mask(g, x, key) if g.dtype(tensor(g, key)).kind == "b" else take(g, x, key, 0)
    bounds: list[tuple[Size, ...]] = []
    masks = dict.fromkeys(slicing.Masks._fields, 0)
    for at, item in enumerate(items):
        if isinstance(item, slice):
            flags = {"begin": item.start is None, "end": item.stop is None}
            given = (item.start, 0), (item.stop, 0), (item.step, 1)
            bounds.append(tuple(default if n is None else size_of(g, n) for n, default in given))
        else:
            kind = "new_axis" if item is None else "ellipsis" if item is Ellipsis else "shrink_axis"
            flags = {kind: True}
            bounds.append((size_of(g, item) if kind == "shrink_axis" else 0, 0, 1))
        masks |= {name: masks[name] | flag << at for name, flag in flags.items()}
    return slicing.strided_slice(g, x, *zip(*bounds, strict=True), masks=slicing.Masks(**masks)) if bounds else x


@tf_function("boolean_mask")
def boolean_mask(g: Builder, x: Value, mask: Json, axis: int = 0) -> Value:
    sizes, kept = g.sizes(x), tensor(g, mask, bool)
    end = axis + g.rank(kept)
    joined = reshape(g, x, [*sizes[:axis], product(g, sizes[axis:end]), *sizes[end:]])
    return g.op("Gather", joined, indexing.true_indices(g, flat(g, kept)), axis=axis)


@tf_function("gather")
def gather(g: Builder, x: Json, indices: Json, axis: Json = None, batch_dims: int = 0) -> Value:
    return indexing.gather(
        g, tensor(g, x), tensor(g, indices), batch_dims if axis is None else axis, batch_dims=batch_dims
    )


@keras_op("Take")
def take(g: Builder, x: Json, indices: Json, axis: int | None = None) -> Value:
    x, at = along(g, x, axis)
    return g.op("Gather", x, tensor(g, indices, np.int64), axis=at)


@keras_op("TakeAlongAxis")
def take_along(g: Builder, x: Json, indices: Json, axis: int | None = None) -> Value:
    """The other axes broadcast."""
    (x, at), places = along(g, x, axis), tensor(g, indices, np.int64)

    def spread(y: Value, other: Value) -> Value:
        return g.op("Expand", y, g.ints([1 if n == at else size for n, size in enumerate(g.sizes(other))]))

    return g.op("GatherElements", spread(x, places), spread(places, x), axis=at)


def _scatter(kind: str, g: Builder, x: Json, indices: Json, updates: Json, bad_indices_policy: str = "") -> Value:
    chosen("bad_indices_policy", bad_indices_policy, "")
    x, updates = alike(g, x, updates)
    return indexing.scatter_nd(g, kind, x, tensor(g, indices), updates)


@keras_op("SliceUpdate")
def slice_update(g: Builder, x: Json, start_indices: Json, updates: Json) -> list[Value]:
    """A start that would not fit is moved."""
    x, updates = alike(g, x, updates)
    axes = list(zip(entries(g, shape_of(g, start_indices)), g.sizes(updates), g.sizes(x), strict=True))
    starts = [compute(g, lambda at, own, whole: larger(smaller(at, whole - own), 0), *axis) for axis in axes]
    stops = [compute(g, lambda at, own: at + own, *pair) for pair in zip(starts, g.sizes(updates), strict=True)]
    return graph_op(g, "TensorStridedSliceUpdate", x, g.ints(starts), g.ints(stops), [1] * len(axes), updates)


@tf_function("one_hot")
def one_hot(
    g: Builder,
    indices: Json,
    depth: Json,
    on_value: Json = None,
    off_value: Json = None,
    axis: int = -1,
    dtype: Json = None,
) -> Value:
    given = [tensor(g, value) for value in (on_value, off_value) if value is not None]
    own = dtype_of(dtype) if dtype or not given else g.dtype(given[0])
    on, off = tensor(g, 1 if on_value is None else on_value, own), tensor(g, 0 if off_value is None else off_value, own)
    return indexing.one_hot(g, tensor(g, indices), size_of(g, depth), on, off, axis=axis)


@keras_op("OneHot")
def keras_one_hot(
    g: Builder, x: Value, num_classes: int, axis: int = -1, dtype: Json = None, sparse: bool = False
) -> Value:
    chosen("sparse", sparse, False)
    return one_hot(g, x, num_classes, axis=axis if axis >= -1 else axis + g.rank(x) + 1, dtype=dtype)


@keras_op("MultiHot")
def multi_hot(
    g: Builder, x: Value, num_classes: int, axis: int = -1, dtype: Json = None, sparse: bool = False
) -> Value:
    found = reduce(g, "any", keras_one_hot(g, x, num_classes, axis, "bool", sparse), [min(g.rank(x) - 1, 1)])
    return typed(g, found, dtype or "float32")


@keras_op("Roll")
@tf_function("roll")
def roll(g: Builder, x: Value, shift: Json, axis: Json = None) -> Value:
    if axis is None:
        return reshape(g, roll(g, flat(g, x), shift, 0), g.sizes(x))
    axes = g.ints(listed(g, axis))
    return slicing.roll(g, x, g.op("Expand", shape_of(g, shift), g.op("Shape", axes)), axes)


def _sorted(
    g: Builder, x: Json, axis: int | None = -1, direction: str = "ASCENDING", stable: bool = False
) -> list[Value]:
    """The values and their indices. Equal values keep their order."""
    x, at = along(g, x, axis)
    is_falling = chosen("direction", direction.upper(), "ASCENDING", "DESCENDING") == "DESCENDING"
    values, indices = g.ops("TopK", 2, x, g.ints([g.size(x, at)]), axis=at, largest=int(is_falling))
    return [g.declare(values, g.shape(x)), g.declare(g.cast(indices, INT), g.shape(x))]


def quantile(g: Builder, x: Value, q: Json, axis: Json = None, method: str = "linear", keepdims: bool = False) -> Value:
    axes, sizes = axes_of(g, x, axis), g.sizes(x)
    others = [n for n in range(len(sizes)) if n not in axes]
    count = product(g, [sizes[n] for n in axes])
    rows = reshape(g, g.transpose(floating(g, x).value, [*axes, *others]), [count, *(sizes[n] for n in others)])
    ordered, place = Term(g, _sorted(g, rows, 0)[0]), operand(g, q, np.float64) * (operand(g, count, np.float64) - 1)
    low, high, nearest = (ordered.op("Gather", place.op(op).cast(np.int64)) for op in ("Floor", "Ceil", "Round"))
    behind = g.rank(place.value)
    share = Term(g, unsqueeze(g, (place - place.op("Floor")).like(low).value, range(behind, behind + len(others))))
    choices = {
        "linear": low + (high - low) * share,
        "lower": low,
        "higher": high,
        "midpoint": (low + high) / 2,
        "nearest": nearest,
    }
    y = where(
        ordered.op("IsNaN").cast(INT).op("ReduceSum", [0], keepdims=0) > 0,
        np.nan,
        choices[chosen("method", method, *choices)],
    )
    return unsqueeze(g, y.value, [behind + n for n in axes] if keepdims else [])


@tf_function("searchsorted")
@keras_op("SearchSorted")
def search_sorted(g: Builder, rows: Json, values: Json, side: str = "left", out_type: Json = "int32") -> Value:
    ordered, wanted = promoted(g, rows, values)
    ordered = ordered.op("Unsqueeze", [-2]) if g.rank(ordered.value) > 1 else ordered
    before = ordered.op(
        "Less" if chosen("side", side, "left", "right") == "left" else "LessOrEqual", wanted.op("Unsqueeze", [-1])
    )
    return typed(g, before.cast(np.int64).op("ReduceSum", [-1], keepdims=0), out_type)


@keras_op("IsIn")
def is_in(g: Builder, x1: Json, x2: Json, assume_unique: bool = False, invert: bool = False) -> Term:
    a, b = promoted(g, x1, x2)
    found = Term(g, reduce(g, "any", (a.op("Unsqueeze", [-1]) == flat(g, b)).value, [-1]))
    return ~found if invert else found


@keras_op("Bincount")
def bin_counts(g: Builder, x: Value, weights: Json = None, minlength: int = 0, sparse: bool = False) -> list[Value]:
    chosen("sparse", sparse, False)
    count = larger(operand(g, x, np.int64).op("ReduceMax", keepdims=0) + 1, minlength)
    return graph_op(g, "DenseBincount", x, count, np.zeros(0, INT) if weights is None else flat(g, weights))


def _strided_slice(g: Builder, x: Value, begin: Json, end: Json, strides: Json = None, **masks: int) -> list[Value]:
    bounds = [shape_of(g, begin), shape_of(g, end)]
    steps = [1] * len(entries(g, bounds[0])) if strides is None else strides
    return graph_op(g, "StridedSlice", x, *bounds, shape_of(g, steps), **masks)


def _slice(g: Builder, x: Json, begin: Json, size: Json) -> Value:
    return slicing.slice_by_size(g, tensor(g, x), shape_of(g, begin), shape_of(g, size))


def _gather_nd(g: Builder, x: Json, indices: Json, batch_dims: int = 0, bad_indices_policy: str = "") -> Value:
    chosen("bad_indices_policy", bad_indices_policy, "")
    return g.op("GatherND", tensor(g, x), indexing.coordinates(g, tensor(g, indices)), batch_dims=batch_dims)


def _scatter_into_zeros(g: Builder, indices: Json, updates: Json, shape: Json, bad_indices_policy: str = "") -> Value:
    chosen("bad_indices_policy", bad_indices_policy, "")
    return indexing.scatter_into_zeros(g, tensor(g, indices), tensor(g, updates), shape_of(g, shape))


def _top_k(
    g: Builder, x: Value, k: Json = 1, sorted: bool = True, index_type: Json = "int32", is_stable: bool = True
) -> list[Value]:
    return ordering.top_k(g, x, size_of(g, k), index_dtype=dtype_of(index_type))


def _in_top_k(g: Builder, targets: Json, predictions: Json, k: Json) -> Value:
    return ordering.in_top_k(g, tensor(g, predictions), tensor(g, targets), size_of(g, k))


def _unique(count: int) -> Function:
    return lambda g, x, out_idx="int32": ordering.unique(g, x, index_dtype=dtype_of(out_idx))[:count]


def _sort(g: Builder, x: Json, **settings: Json) -> Value:
    return _sorted(g, x, **settings)[0]


def _argsort(g: Builder, x: Json, **settings: Json) -> Value:
    return _sorted(g, x, **settings)[1]


tf_functions(
    {
        **{f"tensor_scatter_nd_{kind}": functools.partial(_scatter, kind) for kind in "add max min sub update".split()},
        "__operators__.getitem": lambda g, x, slice_spec=None: _subscript(g, tensor(g, x), slice_spec),
        "argsort": _argsort,
        "compat.v1.batch_gather": lambda g, x, indices: gather(
            g, x, indices, batch_dims=g.rank(tensor(g, indices)) - 1
        ),
        "compat.v1.math.in_top_k": lambda g, predictions, targets, k: _in_top_k(g, targets, predictions, k),
        "dynamic_partition": lambda g, x, partitions, num_partitions: graph_op(
            g, "DynamicPartition", x, partitions, num_partitions=num_partitions
        ),
        "gather_nd": _gather_nd,
        "math.in_top_k": _in_top_k,
        "math.invert_permutation": indexing.invert_permutation,
        "math.top_k": _top_k,
        "nn.embedding_lookup": lambda g, table, ids: gather(g, table, ids),
        "reverse": lambda g, x, axis: slicing.reverse(g, x, listed(g, axis)),
        "reverse_sequence": lambda g, x, seq_lengths, seq_axis, batch_axis=0: slicing.reverse_sequence(
            g, x, tensor(g, seq_lengths), time_axis=seq_axis, batch_axis=batch_axis
        ),
        "scatter_nd": _scatter_into_zeros,
        "slice": _slice,
        "sort": _sort,
        "strided_slice": _strided_slice,
        "unique": _unique(2),
        "unique_with_counts": _unique(3),
        "unravel_index": lambda g, x, dims: graph_op(g, "UnravelIndex", x, dims),
    }
)
keras_ops(
    {
        "Argsort": _argsort,
        "Digitize": lambda g, x, bins: ordering.bucketise(g, x, g.require(tensor(g, bins), "the bins").tolist()),
        "Flip": lambda g, x, axis=None: slicing.reverse(g, x, axes_of(g, x, axis)),
        "Fliplr": lambda g, x: slicing.reverse(g, x, [1]),
        "Flipud": lambda g, x: slicing.reverse(g, x, [0]),
        "GetItem": lambda g, x, key: _subscript(g, tensor(g, x), key),
        "InTopK": _in_top_k,
        "Median": lambda g, x, axis=None, keepdims=False: quantile(g, x, 0.5, axis, "midpoint", keepdims),
        "Percentile": lambda g, x, q, **settings: quantile(g, x, operand(g, q, np.float64) / 100, **settings),
        # As a node of a model, it leaves its `method` unused.
        "Quantile": lambda g, x, q, method=None, **settings: quantile(g, x, q, **settings),
        "Scatter": lambda g, indices, values, shape: _scatter_into_zeros(g, indices, values, shape),
        "ScatterUpdate": lambda g, x, indices, updates, reduction=None: _scatter(
            reduction or "update", g, x, indices, updates
        ),
        "Slice": lambda g, x, start_indices, shape: _slice(g, x, start_indices, shape),
        "Sort": _sort,
        "TopK": _top_k,
    }
)
