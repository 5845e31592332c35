"""On x86, ONNX Runtime fuses a quantised layer into an integer kernel only if its activations are unsigned.

It turns some int8 tensors into uint8 itself, but not one that two layers read, nor an input or an output. Here every
int8 tensor gets a uint8 twin with the same real numbers. The signed one is kept only where it is fetched or carried.
"""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, layer_of, made_by
from regraft.graph.initialisers import array_of, tensor_of


def _has_signed_grid(node: ir.Node, op: str) -> bool:
    """And one zero point, which is known."""
    zero = array_of(node.inputs[2]) if node.op_type == op and len(node.inputs) == 3 else None
    return zero is not None and zero.dtype == np.int8 and not zero.ndim and "integer_kernels" in layer_of(node).hints


def _twin(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
    """`x`, rounded to the signed grid by way of the unsigned one."""
    shifted = g.constant(int(g.require(zero, "a zero point")) + 128, np.uint8)
    if _is_twin(x, scale, shifted):
        return x
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, shifted), scale, shifted)


def _is_twin(x: Value | None, scale: Value | None, zero: Value | None, shift: int = 0) -> bool:
    node = made_by(x, "DequantizeLinear")
    if node is None or len(node.inputs) != 3:
        return False
    own_scale, own_zero, wanted_scale, wanted_zero = map(array_of, (*node.inputs[1:], scale, zero))
    if own_scale is None or own_zero is None or wanted_zero is None or own_zero.dtype != np.uint8 or own_zero.ndim:
        return False
    return bool(own_scale == wanted_scale) and int(own_zero) == int(wanted_zero) + shift


def quantises_to_signed(node: ir.Node) -> bool:
    return _has_signed_grid(node, "QuantizeLinear") and not _is_twin(*node.inputs, shift=128)


def quantise_twin(g: Builder, node: ir.Node, x: Value, scale: Value, zero: Value) -> list[Value]:
    return [g.op("QuantizeLinear", _twin(g, x, scale, zero), scale, zero)]


def dequantises_signed(node: ir.Node) -> bool:
    """Of an activation, for an op that computes with it."""
    if not _has_signed_grid(node, "DequantizeLinear") or tensor_of(node.inputs[0]) is not None:
        return False
    return any(user.op_type != "QuantizeLinear" for user in node.outputs[0].consumers())


def dequantise_twin(g: Builder, node: ir.Node, levels: Value, scale: Value, zero: Value) -> list[Value]:
    maker, real = made_by(levels, "QuantizeLinear"), argument_of(levels, "QuantizeLinear")
    if maker and real and _is_twin(real, *maker.inputs[1:], shift=128) and _is_twin(real, scale, zero, shift=128):
        return [real]
    return [_twin(g, g.op("DequantizeLinear", levels, scale, zero), scale, zero)]
