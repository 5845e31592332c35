"""QuantizeLinear and DequantizeLinear as plain arithmetic, for targets that lack them."""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value, dtype_of, shape_of
from regraft.graph.formulas import Term
from regraft.graph.passes.replay import replay
from regraft.graph.passes.rewriting import Rule
from regraft.graph.plain_builder import Inputs

_OPS = ("DequantizeLinear", "QuantizeLinear")


def spell_out_quantisation(graph: Graph) -> Graph:
    def rewrite(g: Builder, node: ir.Node, inputs: Inputs) -> list[Value] | None:
        return in_arithmetic(g, node, *(x for x in inputs if x is not None)) if node.op_type in _OPS else None

    is_quantised = any(node.op_type in _OPS for node in graph.model.graph.all_nodes())
    return replay(graph, rewrite=rewrite) if is_quantised else graph


def rules_for(graph: Graph, opset: int) -> list[Rule]:
    """A scale for each channel needs opset 13. Below it, if one node is spelt out, all are.

    ONNX Runtime would otherwise find a float kernel between quantised tensors, and round it again with one scale.
    """
    scales = (node.inputs[1] for node in graph.model.graph.all_nodes() if node.op_type in _OPS)
    per_channel = any(x and shape_of(x) not in ((), (1,)) for x in scales)
    return [Rule(_OPS, in_arithmetic)] if opset < 13 and per_channel else []


def in_arithmetic(g: Builder, node: ir.Node, x: Value, scale: Value, zero: Value | None = None) -> list[Value]:
    lined_up = []
    if shape_of(scale) not in ((), (1,)):
        lined_up = [-1, *[1] * (g.rank(x) - node.attributes.get_int("axis", 1) % g.rank(x) - 1)]
    step, values = g.op("Reshape", scale, lined_up), Term(g, x).cast(np.float32)
    offset = 0 if zero is None else g.cast(g.op("Reshape", zero, lined_up), np.float32)
    if node.op_type == "DequantizeLinear":
        return [((values if zero is None else values - offset) * step).value]
    limits = np.iinfo(dtype := dtype_of(node.outputs[0]))
    return [((values / step).op("Round") + offset).op("Clip", limits.min, limits.max).cast(dtype).value]
