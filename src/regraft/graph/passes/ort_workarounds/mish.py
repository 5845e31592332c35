"""ONNX Runtime computes Softplus and Mish one value at a time, which is over half of the time that YOLOv4 takes."""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, dtype_of
from regraft.graph.formulas import Term

_SATURATED = 20  # from here on the gate is 1 in float32, and the square of its exponential still fits


def is_mish(node: ir.Node) -> bool:
    """x * tanh(softplus(x)), in float32."""
    if node.op_type != "Mul" or (gate := argument_of(node.inputs[1], "Tanh")) is None:
        return False
    return argument_of(gate, "Softplus") is node.inputs[0] and dtype_of(gate) == np.float32


def by_one_exponential(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    """tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2)."""
    x = Term(g, inputs[0])
    e = x.op("Clip", None, _SATURATED).op("Exp")
    n = e * (e + 2)
    return [(x * (n / (n + 2))).value]
