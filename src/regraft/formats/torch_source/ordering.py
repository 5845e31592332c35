"""The order in which ops become statements."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from regraft.graph.common import Value, subgraphs


def depth_first(graph: ir.Graph, results: Sequence[Value]) -> list[ir.Node]:
    """Each branch whole and in the order of its use, so that equal blocks give equal runs of statements."""

    def sources(node: ir.Node) -> Iterator[ir.Node]:
        inner = (x for body in subgraphs(node) for user in body.all_nodes() for x in user.inputs)
        return makers([*node.inputs, *inner])

    def makers(values: Sequence[Value | None]) -> Iterator[ir.Node]:
        return (node for x in values if x is not None and (node := x.producer()) is not None and node.graph is graph)

    ordered: list[ir.Node] = []
    seen: set[ir.Node] = set()
    stack: list[tuple[ir.Node | None, Iterator[ir.Node]]] = [(None, makers(results))]
    while stack:
        node, waiting = stack[-1]
        if (source := next((other for other in waiting if other not in seen), None)) is not None:
            seen.add(source)
            stack.append((source, sources(source)))
        else:
            stack.pop()
            ordered += [] if node is None else [node]
    return ordered
