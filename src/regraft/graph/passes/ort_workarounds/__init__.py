"""Ways around what ONNX Runtime lacks. This is the last pass before running a graph or writing it as ONNX.

The other writers see the graph without it, so lowerings stay plain. A workaround never gives up precision: where
there is none, ONNX Runtime refuses the graph.
"""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.passes.ort_workarounds import (
    bad_values,
    float64,
    float_products,
    guards,
    integer_kernels,
    mish,
    missing_dtypes,
    resize,
    scatter,
    sigmoid_tails,
    windows,
    wrong_results,
)
from regraft.graph.passes.ort_workarounds.dilated_pools import pad_dilated_pools
from regraft.graph.passes.replay import replay
from regraft.graph.plain_builder import Inputs

Workaround = Callable[..., Sequence[Value]]  # given the builder, the node, and its inputs in the new graph


def _refuse_complex(g: Builder, node: ir.Node, *inputs: Value) -> Sequence[Value]:
    raise RegraftError("a complex tensor cannot be fetched or carried", "fetch its Real, Imag or ComplexAbs")


# Whether a node needs a workaround, and what to build in its place. The first that fits is taken.
WORKAROUNDS: list[tuple[Callable[[ir.Node], bool], Workaround]] = [
    (lambda node: node.op_type == "Complex", _refuse_complex),
    (guards.is_guard, guards.fail_by_index),
    (bad_values.may_stumble_on_nan, bad_values.skip_nan),
    (windows.is_awkward_same, windows.pad_first),
    (windows.is_awkward_lrn, windows.spell_out_lrn),
    (windows.pads_some_axes, windows.pad_every_axis),
    (float64.has_formula, float64.by_formula),
    (float64.is_window, float64.by_products),
    (missing_dtypes.lacks_kernel, missing_dtypes.widened),
    (missing_dtypes.only_moves_cells, missing_dtypes.by_cell_numbers),
    (wrong_results.is_integer_total, wrong_results.exact_total),
    (wrong_results.is_integer_power, wrong_results.exact_power),
    (wrong_results.may_be_empty_mean, wrong_results.sum_over_count),
    (wrong_results.is_long_total, wrong_results.total_in_float64),
    (sigmoid_tails.is_exposed_sigmoid, sigmoid_tails.sigmoid_by_formula),
    (sigmoid_tails.is_exposed_erfc, sigmoid_tails.erfc_by_formula),
    (mish.is_mish, mish.by_one_exponential),
    (resize.may_drift, resize.gather_if_large),
    (wrong_results.is_integer_reciprocal, wrong_results.negated_twice),
    (wrong_results.looks_neutral, wrong_results.keep_constant),
    (bad_values.may_skip_nan, bad_values.keep_nan),
    (bad_values.may_wrap_index, bad_values.refuse_negative),
    (scatter.combines_updates, scatter.scatter_rows),
    (float_products.may_round_activations, float_products.dequantise_in_arithmetic),
    (integer_kernels.quantises_to_signed, integer_kernels.quantise_twin),
    (integer_kernels.dequantises_signed, integer_kernels.dequantise_twin),
    (integer_kernels.has_signed_kernel, integer_kernels.unsigned_kernel),
]


def apply_workarounds(graph: Graph) -> Graph:
    """The graph itself if ONNX Runtime can run it as it is. What a workaround builds may need another."""
    if graph.unchanged:
        pad_dilated_pools(graph.model)
        return graph
    while any(_workaround(node) for node in graph.model.graph.all_nodes()):
        graph = replay(graph, rewrite=_rewrite)
    return graph


def _workaround(node: ir.Node) -> Workaround | None:
    return next((workaround for found, workaround in WORKAROUNDS if found(node)), None)


def _rewrite(g: Builder, node: ir.Node, inputs: Inputs) -> Sequence[Value] | None:
    workaround = _workaround(node)
    return None if workaround is None else workaround(g, node, *inputs)
