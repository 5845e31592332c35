"""Ops that would treat a bad value otherwise than the source: a NaN in a maximum, or a negative index.

A lowering asks for these with a hint on its layer. A workaround takes the hint off, so that it is made only once.
"""

from contextlib import AbstractContextManager
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import is_float
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, dtype_of, layer_of
from regraft.graph.formulas import Term, where


def without_hints(g: Builder, node: ir.Node) -> AbstractContextManager[None]:
    return g.stamped(replace(layer_of(node), hints={}))


def may_skip_nan(node: ir.Node) -> bool:
    extreme = node.op_type in ("ReduceMax", "ReduceMin") and is_float(dtype_of(node.outputs[0]))
    return extreme and layer_of(node).hints.get("keeps_nan", False)


def keep_nan(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    """A sum of magnitudes is NaN only if one of them is."""
    x, axes = (Term(g, value) for value in inputs)
    with without_hints(g, node):
        total = abs(x).op("ReduceSum", axes, **attributes_of(node))
        return [where(total.op("IsNaN"), total, x.op(node.op_type, axes, **attributes_of(node))).value]


def may_stumble_on_nan(node: ir.Node) -> bool:
    """TensorFlow ignores a NaN. After a convolution a pool stays as it is, or every CNN would pay for this."""
    if node.op_type not in ("ArgMax", "ArgMin", "MaxPool") or not layer_of(node).hints.get("skips_nan"):
        return False
    x = node.inputs[0]
    return x is not None and is_float(dtype_of(x)) and not (node.op_type == "MaxPool" and _follows_convolution(x))


def _follows_convolution(x: Value | None) -> bool:
    while x is not None and (maker := x.producer()) is not None and maker.inputs:
        if maker.op_type in ("Conv", "ConvTranspose"):
            return True
        x = next((y for y in maker.inputs if y is not None and y.const_value is None), None)
    return False


def skip_nan(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    """Its search starts from the lowest finite number, or the highest, and takes only what is beyond that."""
    x, limits = Term(g, inputs[0]), ml_dtypes.finfo(g.dtype(inputs[0]))  # type: ignore[no-untyped-call]
    start = float(limits.max if node.op_type == "ArgMin" else limits.min)
    with without_hints(g, node):
        numbers = where(x < start if node.op_type == "ArgMin" else x > start, x, start)
        return [numbers.op(node.op_type, **attributes_of(node)).value]


def may_wrap_index(node: ir.Node) -> bool:
    indices = node.inputs[1] if node.op_type in ("Gather", "GatherND", "ScatterND") else None
    return indices is not None and indices.const_value is None and layer_of(node).hints.get("refuses_negative", False)


def refuse_negative(g: Builder, node: ir.Node, x: Value, indices: Value, *updates: Value) -> list[Value]:
    """ONNX counts it from the end. The lowest integer is out of range in any tensor, and the run fails."""
    with without_hints(g, node):
        checked = g.op("Where", g.op("Less", indices, 0), np.iinfo(g.dtype(indices)).min, indices)
        return [g.op(node.op_type, x, checked, *updates, **attributes_of(node))]
