"""ONNX Runtime shares a ScatterND's updates among its threads with no lock, so some of those to one place are lost."""

import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value


def combines_updates(node: ir.Node) -> bool:
    return node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none"


def scatter_rows(g: Builder, node: ir.Node, x: Value, indices: Value, updates: Value) -> list[Value]:
    """ScatterElements on a matrix with a row for each place. Looking the rows up keeps the check on each index."""
    shape, depth = g.op("Shape", x), g.op("Shape", indices, start=-1)
    places = g.op("Slice", shape, [0], depth)
    count = g.op("ReduceProd", places, keepdims=0)
    width = g.op("ReduceProd", g.op("Slice", shape, depth, g.op("Shape", shape)), keepdims=0)
    numbers = g.op("Reshape", g.op("Range", 0, count, 1), places, allowzero=1)
    rows = g.op("Reshape", g.op("GatherND", numbers, indices), [-1, 1])
    block = g.ints([g.size(rows, 0), width])
    y = g.op(
        "ScatterElements",
        g.op("Reshape", x, g.ints([count, width]), allowzero=1),
        g.op("Expand", rows, block),
        g.op("Reshape", updates, block, allowzero=1),
        reduction=node.attributes.get_string("reduction"),
    )
    return [g.op("Reshape", y, shape, allowzero=1)]
