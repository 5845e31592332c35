"""Sorting, searching and sets."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, term, where
from regraft.ops import ordering
from regraft.ops.operands import integers, ranked, scalar
from regraft.ops.shapes import count_to


@tensorflow_op("TopK", "TopKV2")
def top_k(g: Builder, node: Node, x: Value, k: Value | None = None) -> list[Value]:
    node.ignore("sorted")  # without it any order will do, and so this one
    return ordering.top_k(g, x, k or node.attr("k"), index_dtype=node.attr("index_type", np.int32))


@tensorflow_op("InTopK", "InTopKV2")
def in_top_k(g: Builder, node: Node, predictions: Value, targets: Value, k: Value | None = None) -> Value:
    return ordering.in_top_k(g, predictions, targets, k or node.attr("k"))


@tensorflow_op("NthElement")
def nth_element(g: Builder, node: Node, x: Value, n: Value) -> Value:
    count = g.ints([g.op("Add", scalar(g, n), 1)])
    return g.op("Gather", g.ops("TopK", 2, x, count, largest=node.attr("reverse", False))[0], -1, axis=-1)


@tensorflow_op("LowerBound", "UpperBound")
def search_sorted(g: Builder, node: Node, rows: Value, values: Value) -> Value:
    compare = "Less" if node.op == "LowerBound" else "LessOrEqual"
    before = g.op(compare, g.op("Unsqueeze", rows, [1]), g.op("Unsqueeze", values, [2]))
    return g.op("ReduceSum", g.cast(before, node.attr("out_type", np.int32)), [2], keepdims=0)


@tensorflow_op("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(g: Builder, node: Node, x: Value, axes: Value | None = None) -> list[Value]:
    axis = None if axes is None else next(iter(integers(g, axes, "the axis")), None)
    return ordering.unique(g, x, axis=axis, index_dtype=node.attr("out_idx", np.int32))


@tensorflow_op("ListDiff")
def difference(g: Builder, node: Node, x: Value, unwanted: Value) -> list[Value]:
    return ordering.difference(g, x, unwanted, index_dtype=node.attr("out_idx", np.int32))


@tensorflow_op("DenseToDenseSetOperation")
def set_operation(g: Builder, node: Node, a: Value, b: Value) -> list[Value]:
    """Each last axis is a set. The result is sparse, with each set sorted."""
    node.ignore("validate_indices")
    both = g.op("Concat", a, b, axis=-1)
    ordered = Term(g, g.ops("TopK", 2, both, g.op("Shape", both, start=-1), largest=0)[0])
    column = Term(g, ranked(g, ordered.value, g.rank(a))).op("Unsqueeze", [-1])
    in_a, in_b = (
        (column == g.op("Unsqueeze", x, [-2])).cast(np.int64).op("ReduceSum", [-1], keepdims=0) for x in (a, b)
    )
    earlier = (column == ordered.op("Unsqueeze", [-2])).cast(np.int64).op("Trilu", g.constant(-1), upper=0)
    first = earlier.op("ReduceSum", [-1], keepdims=0) == 0
    kept = {"union": first, "intersection": first & (in_a * in_b > 0), "a-b": first & (in_b == 0)}
    kept["b-a"] = first & (in_a == 0)
    return compacted(g, ordered.value, kept[node.choice("set_operation", *kept)].value)


def compacted(g: Builder, x: Value, kept: Value) -> list[Value]:
    """The indices, values and shape of a sparse tensor, which holds the kept cells of each row of `x`, closed up."""
    flags, places = Term(g, kept).cast(np.int64), Term(g, g.transpose(g.op("NonZero", kept), [1, 0]))
    column = flags.op("CumSum", g.constant(-1), exclusive=1).op("GatherND", places).op("Unsqueeze", [1])
    indices = places.op("Slice", [0], [-1], [1]).op("Concat", column, axis=1)
    longest = flags.op("ReduceSum", [-1]).op("ReduceMax", keepdims=0).op("Max", 0)
    return [indices.value, g.op("GatherND", x, places.value), g.ints([g.op("Shape", x, end=-1), longest.value])]


@tensorflow_op("CTCGreedyDecoder")
def ctc_greedy(g: Builder, node: Node, logits: Value, lengths: Value) -> list[Value]:
    scores = Term(g, g.transpose(logits, [1, 0, 2]))
    best, blank = scores.op("ArgMax", axis=2, keepdims=0), node.attr("blank_index", -1)
    time = Term(g, count_to(g, g.size(logits, 0)))
    within = time < g.op("Unsqueeze", g.cast(lengths, np.int64), [1])
    kept = within & (best != (term(g, g.size(logits, 2)) + blank if blank < 0 else blank))
    if node.attr("merge_repeated", False):
        kept = kept & ((time == 0) | (best != best.op("Gather", time - 1, axis=1)))
    cost = -where(within, scores.op("ReduceMax", [2], keepdims=0), 0).op("ReduceSum", [1])
    return [*compacted(g, best.value, kept.value), cost.value]
