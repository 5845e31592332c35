"""Keep a product of float activations and quantised weights in float32.

ONNX Runtime fuses DequantizeLinear and MatMul into its own MatMulNBits, which rounds the activations to 8 bits. It does
not recognise the same weights as a Cast and a Mul, and computes those once, when it loads the model.
"""

import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, attributes_of, made_by
from regraft.graph.initialisers import tensor_of
from regraft.graph.passes.quantisation import in_arithmetic


def may_round_activations(node: ir.Node) -> bool:
    if node.op_type not in ("Gemm", "MatMul") or attributes_of(node).get("transB"):
        return False
    has_quantised_weights = tensor_of(argument_of(node.inputs[1], "DequantizeLinear")) is not None
    return has_quantised_weights and made_by(node.inputs[0], "DequantizeLinear") is None


def dequantise_in_arithmetic(g: Builder, node: ir.Node, x: Value, kernel: Value, *bias: Value) -> list[Value]:
    maker = kernel.producer()
    assert maker is not None
    (real,) = in_arithmetic(g, maker, *filter(None, maker.inputs))
    return [g.op(node.op_type, x, real, *bias, **attributes_of(node))]
