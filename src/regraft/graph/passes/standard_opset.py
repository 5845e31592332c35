"""Bring an ONNX file's own graph to the builder's opset, which is the only one that the writers know."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError, some
from regraft.core.gates import ONNX_GATES
from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.graph.common import OPSET, Attributes, Graph, Value, attributes_of
from regraft.graph.passes.old_opsets import upgrade
from regraft.graph.passes.ort_workarounds import guards
from regraft.graph.passes.replay import replay
from regraft.graph.plain_builder import Inputs

# From opset 19 to 25, these changed their meaning. Other ops only gained types, attributes and modes, which the builder
# or the writer refuses. An op that was defined anew after that is refused.
_CHANGED = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21}
_LAST_STUDIED = 25


def standardise(graph: Graph) -> Graph:
    if not graph.unchanged:
        return graph
    try:
        InlinePass()(graph.model)
    except (ValueError, ir.passes.PassError) as error:
        raise RegraftError("its functions cannot be inlined", str(error.__cause__ or error)) from None
    version = graph.model.opset_imports.get("", OPSET)
    unknown = {node.op_type for node in graph.model.graph.all_nodes() if not _is_known(node, version)}
    if unknown:
        raise RegraftError(f"these ops have no form in ONNX opset {OPSET}: {', '.join(some(sorted(unknown), 30))}")
    return replay(graph, rewrite=functools.partial(_rewrite, version))


def _is_known(node: ir.Node, version: int) -> bool:
    op = node.op_type
    if node.domain or not (op == "Gelu" or onnx.defs.has(op, OPSET)):
        return False
    return onnx.defs.get_schema(op, max(version, OPSET)).since_version < _CHANGED.get(op, _LAST_STUDIED + 1)


def _rewrite(version: int, g: Builder, node: ir.Node, inputs: Inputs) -> Sequence[Value] | None:
    op, attrs = node.op_type, attributes_of(node)
    if guarded := guards.read_back(g, node, inputs):
        return guarded
    if op == "Constant":
        return [_constant(g, node.outputs[0].name or "", attrs)]
    if op == "Gelu":
        return [_gelu(g, inputs[0], attrs.get("approximate") == "tanh")]
    if (op == "CastLike" or (op == "Cast" and version > OPSET)) and inputs[0] is not None:
        return [g.op("Cast", inputs[0], to=attrs["to"] if inputs[-1] is None or op == "Cast" else inputs[-1].dtype)]
    if op == "AveragePool" and set(attrs.get("dilations", ())) == {1}:
        return [g.op(op, *inputs, **(attrs | {"dilations": None}))]
    if op in ONNX_GATES and (hidden := attrs.get("hidden_size")):  # ONNX's inference does not look at these weights
        ways, rows = 2 if attrs.get("direction") == "bidirectional" else 1, len(ONNX_GATES[op]) * hidden
        for x, shape in zip(inputs[1:], [(ways, rows, None), (ways, rows, hidden), (ways, 2 * rows)], strict=False):
            if x is not None:
                g.declare(x, shape)
    return upgrade(g, node, inputs, version)


def _constant(g: Builder, name: str, attrs: Attributes) -> Value:
    (value,) = attrs.values()
    array = value.numpy() if "value" in attrs else np.asarray(g.known(g.constant(value)))
    is_weight = is_float(array.dtype) and array.size > 64  # from a function: the reader has lifted the others
    return g.weight(Tensor.of(array), name) if is_weight else g.constant(array)


def _gelu(g: Builder, x: Value | None, approximate: bool) -> Value:
    if approximate:
        cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, np.float32(3)), 0.044715))
        step = g.op("Tanh", g.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        step = g.op("Erf", g.op("Div", x, math.sqrt(2)))
    return g.op("Mul", g.op("Mul", x, g.op("Add", step, 1)), 0.5)
