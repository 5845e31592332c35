"""On an x86 processor without VNNI, ONNX Runtime adds pairs of uint8 times int8 in 16 bits, which overflow.

There, the int8 side of each product in an ONNX file is made unsigned, in what the session is given and nowhere else.
ONNX Runtime's own option for this, `x64quantprecision`, fails on a weight or a zero point that two nodes share.
"""

from collections.abc import Iterator, Set

import numpy as np
import onnx
import onnx_ir as ir
from onnx.helper import make_node

from regraft.graph.common import made_by

# Which inputs are the second factor and its zero point.
_FACTORS = {
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}
_PLACES = _FACTORS | {"DequantizeLinear": (0, 2)}
_FUSED = ("Conv", "Gemm", "MatMul")  # the optimiser makes such a product of one whose inputs are dequantised

# One product of (255, 255) and (127, 127), which shows whether this processor overflows.
PROBE = """<ir_version: 8, opset_import: ["" : 18]>
    probe (uint8[1, 2] x, int8[2, 1] w) => (int32[1, 1] y) { y = MatMulInteger(x, w) }"""
PROBE_INPUTS = {"x": np.full((1, 2), 255, np.uint8), "w": np.full((2, 1), 127, np.int8)}
PROBE_RESULT = 2 * 255 * 127


def signed_factors(graph: ir.Graph, optimised: bool) -> set[str]:
    """The nodes that read an int8 factor, by the name of their first result."""
    return {node.outputs[0].name or "" for node in _readers(graph, optimised)}


def _readers(graph: ir.Graph, optimised: bool) -> Iterator[ir.Node]:
    for node in graph.all_nodes():
        if node.op_type in _FACTORS and not _is_signed(node, 0) and _is_signed(node, _FACTORS[node.op_type][0]):
            yield node
        elif optimised and node.op_type in _FUSED and len(node.inputs) > 1:
            first, second = (made_by(x, "DequantizeLinear") for x in node.inputs[:2])
            if first and second and _is_signed(second, 0):
                yield second


def _is_signed(node: ir.Node, place: int) -> bool:
    return any(x is not None and x.dtype == ir.DataType.INT8 for x in node.inputs[place : place + 1])


def make_unsigned(graph: onnx.GraphProto, readers: Set[str]) -> None:
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        for attr in node.attribute:
            if attr.HasField("g"):
                make_unsigned(attr.g, readers)
        if node.op_type in _PLACES and node.output[0] in readers:
            for place in _PLACES[node.op_type]:
                nodes += _shift(node, place)
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _shift(node: onnx.NodeProto, place: int) -> list[onnx.NodeProto]:
    """The nodes that add 128 to an input, which `node` then reads. An absent zero point is 0."""
    node.input.extend([""] * (place + 1 - len(node.input)))
    signed, name = node.input[place], f"{node.output[0]}/unsigned_{place}"
    offset, wide, shifted = f"{name}/128", f"{name}/wide", f"{name}/shifted"
    node.input[place] = name
    if signed:
        steps = [
            make_node("Cast", [signed], [wide], to=onnx.TensorProto.INT32),
            make_node("Add", [wide, offset], [shifted]),
        ]
    elif node.op_type == "DequantizeLinear":  # it wants a zero point for each scale
        steps = [make_node("Shape", [node.input[1]], [wide]), make_node("Expand", [offset, wide], [shifted])]
    else:
        steps = [make_node("Identity", [offset], [shifted])]
    start = make_node("Constant", [], [offset], value=onnx.numpy_helper.from_array(np.array(128, np.int32)))
    return [start, *steps, make_node("Cast", [shifted], [name], to=onnx.TensorProto.UINT8)]
