"""Functions that ONNX Runtime has right to 1e-7, but not to 1e-7 of themselves: its sigmoid is 0 from about -17.

They get a formula that keeps its digits. That is slower, so an activation between two layers keeps the short form: its
error is no larger than the rounding of the sums that it goes into.
"""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, layer_of, made_by
from regraft.graph.formulas import Term, erfc
from regraft.graph.passes.ort_workarounds.bad_values import without_hints

_LAYERS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Shape")
_MAGNIFYING = ("Div", "Log", "Pow", "Reciprocal", "Sign")
_LOOKED_AT = 200


def _only_feeds_layers(node: ir.Node) -> bool:
    """Whether every path from `node` ends in a weighted sum, before an output or an op that magnifies small values."""
    pending, seen = [node], {node}
    while pending and len(seen) < _LOOKED_AT:
        for value in pending.pop().outputs:
            readers = [reader for reader in value.consumers() if reader.op_type not in _LAYERS and reader not in seen]
            if value.is_graph_output() or any(reader.op_type in _MAGNIFYING for reader in readers):
                return False
            seen.update(readers)
            pending += readers
    return not pending


def _is_swish(sigmoid: ir.Node) -> bool:
    """x * sigmoid(x), or x * sigmoid(k * x)."""
    x, y = sigmoid.inputs[0], sigmoid.outputs[0]
    gated = {x, *(product.inputs if (product := made_by(x, "Mul")) else ())}
    return all(reader.op_type == "Mul" and gated.intersection(reader.inputs) for reader in y.consumers())


def is_exposed_sigmoid(node: ir.Node) -> bool:
    if node.op_type != "Sigmoid" or made_by(node.inputs[0], "Abs"):
        return False
    is_gate = _is_swish(node) or layer_of(node).hints.get("plain_gate", False)
    return not (is_gate and _only_feeds_layers(node))


def sigmoid_by_formula(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    """exp(min(x, 0)) * sigmoid(|x|). Both factors lie between 0 and 1, so the graph can still be quantised."""
    x = Term(g, inputs[0])
    wide = x.cast(np.promote_types(g.dtype(x.value), np.float32))
    return [(wide.op("Min", 0).op("Exp") * wide.op("Abs").op("Sigmoid")).like(x).value]


def spelt_sigmoid(node: ir.Node) -> tuple[Value, list[ir.Node]] | None:
    """If `node` ends that formula: its argument, and the nodes before it, which nothing else reads."""
    if node.op_type != "Mul":
        return None
    exp, sigmoid = made_by(node.inputs[0], "Exp"), made_by(node.inputs[1], "Sigmoid")
    if exp is None or sigmoid is None:
        return None
    least, size = made_by(exp.inputs[0], "Min"), made_by(sigmoid.inputs[0], "Abs")
    if least is None or size is None or (x := size.inputs[0]) is None or least.inputs[:-1] != (x,):
        return None
    bound = None if (last := least.inputs[-1]) is None else ir.convenience.get_const_tensor(last)
    inner = [least, exp, size, sigmoid]
    shared = any(len(y.uses()) > 1 or y.is_graph_output() for each in inner for y in each.outputs)
    return None if shared or bound is None or bound.numpy().tolist() != 0 else (x, inner)


def is_exposed_erfc(node: ir.Node) -> bool:
    """The lowering marks the 1 - erf(x) that stands for one."""
    return node.op_type == "Sub" and layer_of(node).hints.get("short_erfc", False) and not _only_feeds_layers(node)


def erfc_by_formula(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    x = argument_of(inputs[1], "Erf")
    with without_hints(g, node):
        return [g.op("Sub", *inputs) if x is None else erfc(Term(g, x)).value]
