"""Ops that would pass over a bad value which the source reports: a NaN in a maximum, or a negative index.

A lowering asks for these with a hint on its layer. A detour takes the hint off, so that it is made only once.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, dtype_of, layer_of
from regraft.graph.terms import Term, where


def _without_hints(g: Builder, node: ir.Node) -> AbstractContextManager[None]:
    return g.stamped(replace(layer_of(node), hints={}))


def may_skip_nan(node: ir.Node) -> bool:
    extreme = node.op_type in ("ReduceMax", "ReduceMin") and is_float(dtype_of(node.outputs[0]))
    return extreme and "keeps_nan" in layer_of(node).hints


def keep_nan(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    """A sum of magnitudes is NaN only if one of them is."""
    x, axes = (Term(g, value) for value in inputs)
    with _without_hints(g, node):
        total = abs(x).op("ReduceSum", axes, **attributes_of(node))
        return [where(total.op("IsNaN"), total, x.op(node.op_type, axes, **attributes_of(node))).value]


def may_wrap_index(node: ir.Node) -> bool:
    indexing = node.op_type in ("Gather", "GatherND", "ScatterND") and "refuses_negative" in layer_of(node).hints
    return indexing and (indices := node.inputs[1]) is not None and indices.const_value is None


def refuse_negative(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> list[Value]:
    """ONNX counts it from the end. The lowest integer is out of range in any tensor, and the run fails."""
    x, indices, *updates = inputs
    with _without_hints(g, node):
        checked = g.op("Where", g.op("Less", indices, 0), np.iinfo(g.dtype(indices)).min, indices)
        return [g.op(node.op_type, x, checked, *updates, **attributes_of(node))]
