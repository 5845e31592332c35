"""`--dtype float32`: what a graph stores and computes in float16 or bfloat16 is widened. Its edges keep their types."""

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError, some
from regraft.graph.common import Graph, Value, origin_of, typed_like
from regraft.graph.initialisers import initialiser, is_trained, onnx_tensor, tensor_of
from regraft.graph.passes.replay import replay

_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_FLOAT = ir.DataType.FLOAT


def to_float32(graph: Graph) -> Graph:
    """float64 is not narrowed, since a graph may count on its digits."""
    main = graph.model.graph
    if doubles := [x for x in main.initializers.values() if x.dtype == ir.DataType.DOUBLE and is_trained(x)]:
        names = ", ".join(some((origin_of(x).name for x in doubles), 3))
        raise RegraftError(f"--dtype float32 does not narrow a graph, and these weights are float64: {names}")
    nodes = list(main.all_nodes())
    if not any(x is not None and x.dtype in _NARROW for node in nodes for x in (*node.inputs, *node.outputs)):
        return graph
    results = {position: y.type for position, y in enumerate(main.outputs) if y.dtype in _NARROW and y.producer()}
    for x in [x for x in (*main.inputs, *main.initializers.values()) if x.dtype in _NARROW]:
        _widen_source(main, x)
    for node in nodes:
        _widen_settings(node)
    for position, kind in results.items():
        wide = main.outputs[position]
        narrow = Value(name=wide.name, type=kind, shape=wide.shape)
        main.append(_cast(wide, narrow))
        main.outputs[position] = narrow
    return replay(graph)  # which works out the types again


def _widen_source(main: ir.Graph, x: Value) -> None:
    uses, tensor, wide = list(x.uses()), tensor_of(x), typed_like(x)
    if tensor is not None:
        wide = initialiser(tensor.astype(np.dtype(np.float32)), origin_of(x))
    elif uses:
        wide.type = ir.TensorType(_FLOAT)
        main.insert_before(main[0], _cast(x, wide))
    for node, position in uses:
        node.replace_input_with(position, wide)


def _widen_settings(node: ir.Node) -> None:
    """The attributes by which an op is told the type of its result."""
    for name in ("to", "dtype"):
        if node.attributes.get_int(name) in _NARROW:
            node.attributes[name] = ir.AttrInt64(name, _FLOAT)
    if node.op_type == "ConstantOfShape" and node.outputs[0].dtype in _NARROW:
        filler = node.attributes["value"].as_tensor().numpy().astype(np.float32)
        node.attributes["value"] = ir.AttrTensor("value", onnx_tensor(filler))


def _cast(x: Value, result: Value) -> ir.Node:
    return ir.node("Cast", [x], {"to": int(result.dtype or 0)}, outputs=[result], name=f"{x.name}/Cast")
