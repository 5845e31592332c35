"""Find where a graph has a size built in, although its input leaves that size dynamic."""

from collections.abc import Collection

import onnx_ir as ir

from regraft.graph.common import Graph, Value, layer_of, shape_of

# These rightly make a known size of a dynamic one.
_SUMMARIES = ("Arg", "Gather", "Global", "Reduce", "Sequence", "MaxRoiPool", "Loop", "If")
_SIZES_ONLY = ("Shape", "Size")


def fixing_nodes(graph: Graph, least: int = 1) -> list[ir.Node]:
    """The ops that get data with at least `least` dynamic sizes, and give one with fewer."""
    found, data = [], set(graph.model.graph.inputs)
    # A detector's last layer lists boxes, in rows that have nothing to do with the input's sizes.
    listing = {layer_of(node).name for node in graph.model.graph if node.op_type == "NonMaxSuppression"}
    for node in graph.model.graph:
        given = [x for x in node.inputs if x in data]
        if given and node.op_type not in _SIZES_ONLY and layer_of(node).name not in listing:
            data.update(node.outputs)
            closes = max(map(dynamic_count, given)) >= least > dynamic_count(node.outputs[0])
            if _fixes_batch(node) or (closes and not node.op_type.startswith(_SUMMARIES)):
                found.append(node)
    return found


def dynamic_count(value: Value | None) -> int:
    shape = () if value is None else shape_of(value)
    return 2 if shape is None else shape.count(None)


def batch_fixer(graph: Graph, batches: Collection[int]) -> ir.Node | None:
    """The node by which an output still has one of the declared `batches` as its first size, if there is one."""
    fixing = set(fixing_nodes(graph))
    culprits: dict[Value | None, ir.Node] = {}
    for node in graph.model.graph:
        first = next((culprits[x] for x in node.inputs if x in culprits), node if node in fixing else None)
        if first is not None and node.op_type not in _SIZES_ONLY:
            culprits.update(dict.fromkeys(node.outputs, first))
    stuck = (y for y in graph.model.graph.outputs if y in culprits and (shape_of(y) or (None,))[0] in batches)
    return next((culprits[y] for y in stuck), None)


def _fixes_batch(node: ir.Node) -> bool:
    """A Reshape to (1, -1) keeps a size dynamic, but would pour all examples into one."""
    if node.op_type != "Reshape" or len(node.inputs) < 2 or node.inputs[0] is None or node.inputs[1] is None:
        return False
    target = ir.convenience.get_const_tensor(node.inputs[1])
    if target is None or not target.size:
        return False
    return (shape_of(node.inputs[0]) or (1,))[0] is None and bool(target.numpy().flat[0] > 0)
