"""Ways around what ONNX Runtime lacks. This is the last pass before running a graph or writing it as ONNX.

The other writers see the graph without it, so lowerings stay plain. A workaround never gives up precision: where
there is none, ONNX Runtime refuses the graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.passes.ort_workarounds import (
    doubles,
    exactness,
    guards,
    races,
    resizing,
    strictness,
    tails,
    widening,
    windows,
)
from regraft.graph.passes.ort_workarounds.dilated_pools import pad_dilated_pools
from regraft.graph.passes.replay import replay

Workaround = Callable[[Builder, ir.Node, Sequence[Any]], Sequence[Value]]


def _refuse_complex(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> Sequence[Value]:
    raise RegraftError("a complex tensor cannot be fetched or carried", "fetch its Real, Imag or ComplexAbs")


# For each gap: whether a node falls into it, and what to build in its place. The first that fits is taken.
GAPS: list[tuple[Callable[[ir.Node], bool], Workaround]] = [
    (lambda node: node.op_type == "Complex", _refuse_complex),
    (guards.is_guard, guards.fail_by_index),
    (strictness.may_stumble_on_nan, strictness.skip_nan),
    (windows.is_awkward_same, windows.pad_first),
    (windows.is_awkward_lrn, windows.spell_out_lrn),
    (windows.pads_some_axes, windows.pad_every_axis),
    (doubles.has_formula, doubles.by_formula),
    (doubles.is_window, doubles.by_products),
    (widening.lacks_kernel, widening.widened),
    (widening.only_moves_cells, widening.by_cell_numbers),
    (exactness.is_integer_total, exactness.exact_total),
    (exactness.is_integer_power, exactness.exact_power),
    (exactness.may_be_empty_mean, exactness.sum_over_count),
    (exactness.is_long_total, exactness.total_in_float64),
    (tails.is_exposed_sigmoid, tails.sigmoid_by_formula),
    (tails.is_exposed_erfc, tails.erfc_by_formula),
    (resizing.may_drift, resizing.gather_if_large),
    (exactness.is_integer_reciprocal, exactness.negated_twice),
    (exactness.looks_neutral, exactness.keep_constant),
    (strictness.may_skip_nan, strictness.keep_nan),
    (strictness.may_wrap_index, strictness.refuse_negative),
    (races.combines_updates, races.scatter_rows),
]


def close_gaps(graph: Graph) -> Graph:
    """The graph itself if ONNX Runtime can run it as it is. A workaround may lead into another gap."""
    if graph.unchanged:
        pad_dilated_pools(graph.model)
        return graph
    while any(_workaround(node) for node in graph.model.graph.all_nodes()):
        graph = replay(graph, rewrite=_rewrite)
    return graph


def _workaround(node: ir.Node) -> Workaround | None:
    return next((workaround for found, workaround in GAPS if found(node)), None)


def _rewrite(g: Builder, node: ir.Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
    workaround = _workaround(node)
    return None if workaround is None else workaround(g, node, inputs)
