"""The last passes before a graph is written as ONNX. An ONNX file's own graph stays as near to a copy as it can."""

from regraft.graph.common import Graph
from regraft.graph.export import Deployment, require_ranks
from regraft.graph.passes.axis_names import name_axes
from regraft.graph.passes.ort_workarounds import apply_workarounds
from regraft.graph.passes.portable_forms import prefer_portable_forms
from regraft.graph.passes.portable_guards import guard_by_products


def finish(graph: Graph, deployment: Deployment) -> Graph:
    if not graph.unchanged:
        guard_by_products(graph)
    graph = apply_workarounds(graph)
    require_ranks(graph, "ONNX")
    if not graph.unchanged:
        prefer_portable_forms(graph, fewest_nodes=deployment.fold)
        name_axes(graph)
    if deployment.opset is not None:
        from regraft.graph.passes.opsets import to_opset

        to_opset(graph, deployment.opset)
    return graph
