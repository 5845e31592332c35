"""Sparse tensors (indices, values, shape) and ragged ones (values, and the splits between their rows)."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, term, where
from regraft.ops.checks import in_range, require
from regraft.ops.indexing import true_places
from regraft.ops.joining import stack
from regraft.ops.operands import ranked, vector
from regraft.ops.segments import combine
from regraft.ops.shapes import count_to, full, full_like, reshape
from regraft.ops.sizes import Size, entries, number, product, strides_of
from regraft.ops.slicing import END, part


@tensorflow_op("SparseToDense")
def sparse_to_dense(g: Builder, node: Node, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    places = g.cast(indices, np.int64) if g.rank(indices) == 2 else stack(g, [vector(g, indices)], axis=1)
    places = in_range(g, places, vector(g, shape), "an index")
    if node.attr("validate_indices", True):
        flat = (Term(g, places) * strides_of(g, entries(g, shape))).op("ReduceSum", [1], keepdims=0).value
        rising = _lengths(g, flat) > 0
        places = require(g, places, "the indices are out of order or repeated", rising)
    each = g.op("Expand", values, g.ints([g.size(places, 0)]))
    return g.op("ScatterND", g.op("Expand", default, vector(g, shape)), places, each)


@tensorflow_op("SparseTensorDenseMatMul")
def sparse_matmul(g: Builder, node: Node, indices: Value, values: Value, shape: Value, b: Value) -> Value:
    outer = int(node.attr("adjoint_a", False))
    indices = in_range(g, indices, vector(g, shape), "an index")
    rows, inner = (g.op("Gather", ranked(g, indices, 2), axis, axis=1) for axis in (outer, 1 - outer))
    b = g.transpose(b, [1, 0]) if node.attr("adjoint_b", False) else ranked(g, b, 2)
    products = g.op("Mul", g.op("Gather", b, inner), g.op("Unsqueeze", ranked(g, values, 1), [1]))
    return combine(g, products, rows, entries(g, shape, 2)[outer])


@tensorflow_op("SparseReshape")
def sparse_reshape(g: Builder, node: Node, indices: Value, shape: Value, new_shape: Value) -> list[Value]:
    old, new = entries(g, shape), entries(g, new_shape)
    rest = compute(g, lambda whole, given: whole // larger(abs(given), 1), product(g, old), product(g, new))
    new = [compute(g, lambda size: where(size == -1, term(g, rest), size), size) for size in new]

    flat = (Term(g, indices) * strides_of(g, old)).op("ReduceSum", [1])
    return [(flat // strides_of(g, new) % g.ints(new)).value, g.ints(new)]


@tensorflow_op("SparseFillEmptyRows")
def fill_empty_rows(g: Builder, node: Node, indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    rows, (height, *others) = g.op("Gather", ranked(g, indices, 2), 0, axis=1), entries(g, shape)
    rows = in_range(g, rows, height, "a row")
    empty = g.op("Equal", combine(g, full_like(g, rows, 1), rows, height), 0)
    added = g.op("Squeeze", g.op("NonZero", empty), [0])
    indices = g.op("Concat", indices, g.op("Pad", stack(g, [added], axis=1), [0, 0, 0, len(others)]), axis=0)
    values = g.op("Concat", values, g.op("Expand", default, g.op("Shape", added)), axis=0)
    keys = g.op("Concat", rows, added, axis=0)
    order = g.ops("TopK", 2, keys, g.op("Shape", keys), largest=0)[1]  # equal keys keep their order
    moved = g.op("ScatterElements", order, order, count_to(g, g.size(keys, 0)))
    return [g.op("Gather", indices, order), g.op("Gather", values, order), empty, part(g, moved, 0, 0, g.size(rows, 0))]


def _splits(lengths: Term) -> Term:
    return lengths.op("CumSum", lengths.g.constant(0)).op("Pad", [1, 0])


def _lengths(g: Builder, splits: Value) -> Term:
    return Term(g, part(g, splits, 0, 1, END)) - part(g, splits, 0, 0, -1)


def _places(g: Builder, splits: Value) -> tuple[Term, Term]:
    """The row and the column of each value."""
    count, ends = number(g, g.op("Gather", splits, -1)), part(g, splits, 0, 1, END)
    passed = combine(g, full_like(g, ends, 1), ends, compute(g, lambda n: n + 1, count))
    rows = Term(g, part(g, passed, 0, 0, -1)).op("CumSum", g.constant(0))
    return rows, Term(g, count_to(g, count)) - Term(g, splits).op("Gather", rows)


@tensorflow_op("RaggedRange")
def ragged_range(g: Builder, node: Node, *bounds: Value) -> list[Value]:
    shape = g.op("Shape", g.op("Reshape", g.op("Max", *bounds), [-1]))
    start, limit, delta = (Term(g, g.op("Expand", bound, shape)) for bound in bounds)
    steps = (limit - start).cast(np.float64) / delta.cast(np.float64) if g.dtype(bounds[0]).kind == "i" else None
    splits = _splits(larger(((limit - start) / delta if steps is None else steps).op("Ceil"), 0).cast(np.int64))
    rows, columns = _places(g, splits.value)
    values = start.op("Gather", rows) + columns.like(start) * delta.op("Gather", rows)
    return [splits.cast(node.attr("Tsplits", np.int64)).value, values.value]


@tensorflow_op("RaggedGather")
def ragged_gather(g: Builder, node: Node, *operands: Value) -> list[Value]:
    node.ignore("PARAMS_RAGGED_RANK", "OUTPUT_RAGGED_RANK")
    *nested, values, indices = operands
    shape, chosen = g.sizes(indices), Term(g, vector(g, indices))
    chosen = Term(g, require(g, chosen.value, "an index is negative", chosen >= 0))
    results = [
        Term(g, count_to(g, compute(g, lambda n: n + 1, product(g, shape[:axis])))) * shape[axis]
        for axis in range(1, len(shape))
    ]
    for splits in (vector(g, splits) for splits in nested):
        results.append(_splits(_lengths(g, splits).op("Gather", chosen)))
        rows, columns = _places(g, results[-1].value)
        chosen = Term(g, splits).op("Gather", chosen).op("Gather", rows) + columns
    return [*(splits.cast(g.dtype(nested[0])).value for splits in results), g.op("Gather", values, chosen.value)]


def _coordinates(g: Builder, levels: Sequence[tuple[Term, Term]]) -> Value:
    """A row for each value, from the rows and columns of each level of nesting."""
    coordinates = list(levels[0])
    for rows, columns in levels[1:]:
        coordinates = [*(outer.op("Gather", rows) for outer in coordinates), columns]
    return stack(g, (x.value for x in coordinates), axis=1)


def _extent(g: Builder, coordinates: Term) -> Size:
    return number(g, (coordinates + 1).op("Pad", [0, 1]).op("ReduceMax", keepdims=0).value)


@tensorflow_op("RaggedTensorToSparse")
def ragged_to_sparse(g: Builder, node: Node, *operands: Value) -> list[Value]:
    node.ignore("RAGGED_RANK")
    nested, values = [vector(g, splits) for splits in operands[:-1]], operands[-1]
    levels = [_places(g, splits) for splits in nested]
    cells = true_places(g, full(g, g.sizes(values), True, np.dtype(bool)))
    outer = g.op("Gather", _coordinates(g, levels), g.op("Gather", cells, 0, axis=1))
    height = compute(g, lambda n: n - 1, g.size(nested[0], 0))
    shape = g.ints([height, *(_extent(g, columns) for _, columns in levels), *g.sizes(values)[1:]])
    return [g.op("Concat", outer, part(g, cells, 1, 1, END), axis=1), g.op("Reshape", values, [-1]), shape]


@tensorflow_op("RaggedTensorToTensor")
def ragged_to_dense(g: Builder, node: Node, shape: Value, values: Value, default: Value, *partitions: Value) -> Value:
    """A size of -1 in `shape` is as large as the values need, and so is each if `shape` is a scalar."""
    node.ignore("num_row_partition_tensors")
    kinds = list(node.attr("row_partition_types"))
    height: Size | None = None
    if kinds[0] == "FIRST_DIM_SIZE":
        kinds, height, partitions = kinds[1:], number(g, partitions[0]), partitions[1:]
    levels = []
    for kind, partition in zip(kinds, (vector(g, x) for x in partitions), strict=True):
        if kind == "VALUE_ROWIDS":
            count = _extent(g, Term(g, partition))
            partition = _splits(Term(g, combine(g, full_like(g, partition, 1), partition, count))).value
        elif kind != "ROW_SPLITS":
            raise RegraftError(f"row partitions of the type {kind} are not supported")
        height = compute(g, lambda n: n - 1, g.size(partition, 0)) if height is None else height
        levels.append(_places(g, partition))
    assert height is not None
    needed = [height, *(_extent(g, columns) for _, columns in levels), *g.sizes(values)[1:]]
    given = entries(g, shape, len(needed)) if g.rank(shape) else [-1] * len(needed)
    wanted = [compute(g, lambda a, b: where(a < 0, b, a), *pair) for pair in zip(given, needed, strict=True)]
    outer = len(levels) + 1
    room = [*(compute(g, larger, a, b) for a, b in zip(wanted[:outer], needed, strict=False)), *needed[outer:]]
    dense = g.op("ScatterND", g.op("Expand", default, g.ints(room)), _coordinates(g, levels), values)
    return reshape(g, g.op("Slice", dense, [0] * outer, g.ints(wanted[:outer]), list(range(outer))), wanted)
