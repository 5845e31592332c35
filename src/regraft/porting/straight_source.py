"""The source with no loops or branches, as a recorded module always is. The search cannot see into either."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from regraft.core.request import TensorSpec
from regraft.core.tensor import Tensor
from regraft.graph.common import Graph
from regraft.graph.initialisers import initialiser
from regraft.runtime.tracing.trace import Trace
from regraft.runtime.tracing.tracers import GraphTracer


def has_control_flow(trace: Trace) -> bool:
    return any(step.op in ("If", "Loop", "Scan") for step in trace.graph.steps)


def straightened(source: GraphTracer, trace: Trace) -> GraphTracer:
    """Loops are unrolled, and each flag among the inputs, such as `is_training`, keeps its value in the `trace`."""
    given = {name: trace.values[name] for name in trace.graph.inputs if name in trace.values}
    flags = {name: array for name, array in given.items() if array.dtype == np.bool_ and not array.ndim}

    def build(specs: Mapping[str, TensorSpec]) -> Graph:
        graph = source.build(specs)
        for value in graph.model.graph.inputs:
            if value.name in flags:
                ir.convenience.replace_all_uses_with(value, initialiser(Tensor.of(flags[value.name])))
        return graph

    return source.rebuilt(source.inputs, build).unrolled()
