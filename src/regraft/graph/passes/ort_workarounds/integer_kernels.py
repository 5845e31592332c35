"""Give int8 tensors uint8 twins, which hold the same real numbers.

On x86, ONNX Runtime fuses a quantised layer into an integer kernel only if its activations are unsigned. It turns some
int8 tensors into uint8 itself, but not one that two layers read, nor an input or an output. The signed one is kept here
only where it is fetched or carried.

On a processor without VNNI it then adds pairs of uint8 times int8 in 16 bits, which overflow. So kernels become
unsigned too, though that is slower. A depthwise convolution is summed in 32 bits, and keeps its own.
"""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, attributes_of, layer_of, made_by, origin_of
from regraft.graph.initialisers import array_of, initialiser, tensor_of


def _has_signed_grid(node: ir.Node, op: str) -> bool:
    """And one zero point, which is known."""
    zero = array_of(node.inputs[2]) if node.op_type == op and len(node.inputs) == 3 else None
    return zero is not None and zero.dtype == np.int8 and not zero.ndim and "integer_kernels" in layer_of(node).hints


def _twin(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
    """`x`, rounded to the signed grid by way of the unsigned one."""
    if _is_twin(x, scale, zero):
        return x
    shifted = g.constant(int(g.require(zero, "a zero point")) + 128, np.uint8)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, shifted), scale, shifted)


def _is_twin(x: Value | None, scale: Value | None, zero: Value | None) -> bool:
    """Whether `x` has been rounded to the unsigned twin of the grid with this scale and signed zero point."""
    node = made_by(x, "DequantizeLinear")
    if node is None or len(node.inputs) != 3:
        return False
    own_scale, own_zero, wanted_scale, wanted_zero = map(array_of, (*node.inputs[1:], scale, zero))
    if own_scale is None or own_zero is None or wanted_zero is None or own_zero.dtype != np.uint8 or own_zero.ndim:
        return False
    return bool(own_scale == wanted_scale) and int(own_zero) == int(wanted_zero) + 128


def quantises_to_signed(node: ir.Node) -> bool:
    return _has_signed_grid(node, "QuantizeLinear") and not _is_twin(*node.inputs)


def quantise_twin(g: Builder, node: ir.Node, x: Value, scale: Value, zero: Value) -> list[Value]:
    return [g.op("QuantizeLinear", _twin(g, x, scale, zero), scale, zero)]


def dequantises_signed(node: ir.Node) -> bool:
    """Of an activation, for an op that computes with it."""
    if not _has_signed_grid(node, "DequantizeLinear") or tensor_of(node.inputs[0]) is not None:
        return False
    return any(user.op_type != "QuantizeLinear" for user in node.outputs[0].consumers())


def dequantise_twin(g: Builder, node: ir.Node, levels: Value, scale: Value, zero: Value) -> list[Value]:
    maker, real = made_by(levels, "QuantizeLinear"), argument_of(levels, "QuantizeLinear")
    if maker and real and len(maker.inputs) == 3 and _is_twin(*maker.inputs) and _is_twin(real, scale, zero):
        return [real]
    return [_twin(g, g.op("DequantizeLinear", levels, scale, zero), scale, zero)]


def has_signed_kernel(node: ir.Node) -> bool:
    if node.op_type not in ("Conv", "Gemm", "MatMul") or "integer_kernels" not in layer_of(node).hints:
        return False
    maker = made_by(node.inputs[1], "DequantizeLinear")
    kernel, zero = map(tensor_of, maker.inputs[::2]) if maker and len(maker.inputs) == 3 else (None, None)
    if kernel is None or zero is None or kernel.dtype != np.int8:
        return False
    return node.op_type != "Conv" or kernel.shape[:2] != (node.attributes.get_int("group", 1), 1)


def unsigned_kernel(g: Builder, node: ir.Node, x: Value, kernel: Value, bias: Value | None = None) -> list[Value]:
    maker = kernel.producer()
    assert maker is not None
    levels, scale, zero = maker.inputs
    twin = g.op("DequantizeLinear", _shifted(levels), scale, _shifted(zero), **attributes_of(maker))
    return [g.op(node.op_type, x, twin, bias, **attributes_of(node))]


def _shifted(signed: Value | None) -> Value:
    """Flipping the highest bit adds 128."""
    stored = tensor_of(signed)
    assert signed is not None
    assert stored is not None
    return initialiser(stored.map(lambda chunk: chunk.view(np.uint8) ^ 0x80, np.dtype(np.uint8)), origin_of(signed))
