"""Let a port that takes and gives 8-bit levels be compared with a source that takes and gives real numbers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from regraft.core.request import TensorSpec
from regraft.graph.assembly import value_namer
from regraft.graph.common import Graph, Value, argument_of, made_by
from regraft.runtime.tracing.step_graph import MOVING
from regraft.runtime.tracing.tracers import GraphTracer, Traceable

_LEVELS = (np.dtype(np.int8), np.dtype(np.uint8))


def level_inputs(side: Traceable, other: Traceable) -> list[str]:
    """The inputs that a side only dequantises, unless the `other` takes 8-bit integers too."""
    if not isinstance(side, GraphTracer) or not _takes_bytes(side) or _takes_bytes(other):
        return []
    return [x.name or "" for x in side.build(side.inputs).model.graph.inputs if _dequantiser(x)]


def with_real_ends(port: GraphTracer, names: list[str]) -> GraphTracer:
    """The inputs `names` are quantised on their way in, and each quantised output is dequantised."""

    def build(specs: Mapping[str, TensorSpec]) -> Graph:
        graph = port.build({name: replace(spec, dtype=port.inputs[name].dtype) for name, spec in specs.items()})
        main = graph.model.graph
        fresh = value_namer(main, *(node.name or "" for node in main.all_nodes()))
        for x in (x for x in main.inputs if x.name in names):
            _quantise_input(main, x, fresh(f"{x.name}/levels"))
        for y in list(main.outputs):
            if y.name in port.outputs and (quantiser := _quantiser(y)):
                _dequantise_output(graph, y, quantiser, fresh(f"{y.name}/levels"))
        return graph

    real = {name: replace(port.inputs[name], dtype=np.dtype(np.float32)) for name in names}
    return port.rebuilt({**port.inputs, **real}, build)


def _takes_bytes(side: Traceable) -> bool:
    return any(spec.dtype in _LEVELS for spec in side.inputs.values())


def _dequantiser(x: Value) -> ir.Node | None:
    """The first node that reads these levels, if all are DequantizeLinear."""
    readers = x.consumers()
    if not readers or any(node.op_type != "DequantizeLinear" or node.inputs[0] is not x for node in readers):
        return None
    return next((node for node in x.graph or () if node in readers and _has_one_grid(node)), None)


def _quantiser(y: Value) -> ir.Node | None:
    """The node that made these levels, which may have been moved since."""
    while (earlier := argument_of(y, *MOVING - {"Cast"})) is not None:
        y = earlier
    node = made_by(y, "QuantizeLinear")
    return node if node and _has_one_grid(node) else None


def _has_one_grid(node: ir.Node) -> bool:
    """One constant scale in float32, and a zero point, which tells the type of the levels."""
    stored = [None if x is None else ir.convenience.get_const_tensor(x) for x in node.inputs[1:]]
    grid = [tensor for tensor in stored if tensor is not None and tensor.size == 1]
    return len(grid) == 2 and grid[0].dtype == ir.DataType.FLOAT


def _quantise_input(main: ir.Graph, x: Value, name: str) -> None:
    first = _dequantiser(x)
    assert first
    levels = Value(name=name, type=x.type, shape=x.shape)
    x.replace_all_uses_with(levels)
    x.type = ir.TensorType(ir.DataType.FLOAT)
    main.insert_before(first, ir.node("QuantizeLinear", [x, *first.inputs[1:]], outputs=[levels], name=name))


def _dequantise_output(graph: Graph, y: Value, quantiser: ir.Node, name: str) -> None:
    """The real numbers take the output's name, and its levels get the new `name`."""
    main, real = graph.model.graph, Value(name=y.name, type=ir.TensorType(ir.DataType.FLOAT), shape=y.shape)
    y.name = name
    main.append(ir.node("DequantizeLinear", [y, *quantiser.inputs[1:]], outputs=[real], name=f"{name}/real"))
    main.outputs[main.outputs.index(y)] = real
    graph.names.update({key: real for key, value in graph.names.items() if value is y})
