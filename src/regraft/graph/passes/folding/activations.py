"""Activations that the source spells out, and ONNX has as one op."""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, made_by
from regraft.graph.initialisers import tensor_of
from regraft.graph.passes.folding.idle_ops import keeps_shape
from regraft.graph.passes.rewriting import Results, only_maker, rule

_BOUNDING = ("Clip", "Max", "Min", "Relu")


def _number(operand: Value | None, x: Value | None) -> float | None:
    """The value of an operand of `x` that is one floating-point number."""
    tensor = tensor_of(operand)
    if x is None or tensor is None or tensor.size != 1 or tensor.dtype.kind != "f" or not keeps_shape(x, tensor.shape):
        return None
    return None if np.isnan(number := float(tensor.numpy().item())) else number


def _with_number(node: ir.Node) -> tuple[Value, float] | None:
    """The two inputs of a commutative op, if one is a number."""
    for x, operand in (node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ():
        if x is not None and (number := _number(operand, x)) is not None:
            return x, number
    return None


def _bounds(node: ir.Node) -> tuple[Value, float, float] | None:
    x, low, high = (*node.inputs, None, None)[:3]
    if x is None or x.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return None
    if node.op_type in ("Max", "Min"):
        found = _with_number(node)
        return found and ((*found, np.inf) if node.op_type == "Max" else (found[0], -np.inf, found[1]))
    least = _number(low, x) if low else 0.0 if node.op_type == "Relu" else -np.inf
    most = _number(high, x) if high else np.inf
    return None if least is None or most is None else (x, least, most)


@rule(*_BOUNDING)
def one_clip(g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    outer = _bounds(node)
    maker = outer and only_maker(outer[0], node, *_BOUNDING)
    if outer is None or maker is None or (inner := _bounds(maker)) is None:
        return None
    low, high = max(inner[1], outer[1]), min(inner[2], outer[2])
    if low > high:
        return None
    return [g.op("Relu", inner[0]) if (low, high) == (0, np.inf) else g.op("Clip", inner[0], low, high)]


@rule("Max")
def leaky_relu(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    """max(x, slope * x)."""
    for x, other in (inputs, inputs[::-1]) if len(inputs) == 2 else ():
        found = (product := made_by(other, "Mul")) and _with_number(product)
        if found and found[0] is x and 0 < found[1] < 1 and x.dtype == ir.DataType.FLOAT:
            return [g.op("LeakyRelu", x, alpha=found[1])]
    return None


RULES = (one_clip, leaky_relu)
