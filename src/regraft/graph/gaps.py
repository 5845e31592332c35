"""Ways around what ONNX Runtime lacks. This is the last pass before running a graph or writing it as ONNX.

The other writers see the graph without it, so lowerings stay plain.
"""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.replay import replay

Detour = Callable[[Builder, ir.Node, Sequence[Value | None]], Sequence[Value]]

# For each gap: whether a node falls into it, and what to build in its place.
GAPS: list[tuple[Callable[[ir.Node], bool], Detour]] = []


def close_gaps(graph: Graph) -> Graph:
    """The graph itself if ONNX Runtime can run it as it is."""
    if graph.unchanged:
        return graph
    detours = {node: detour for node in graph.model.graph.all_nodes() for found, detour in GAPS if found(node)}
    if not detours:
        return graph
    return replay(graph, rewrite=lambda g, node, inputs: detours[node](g, node, inputs) if node in detours else None)
