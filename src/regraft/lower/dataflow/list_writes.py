"""TensorFlow's writes to lists whose items have one shape, which a loop can collect in linear time.

`prefix` is what a format that embeds these ops puts before their names.
"""

from dataclasses import replace

from regraft.core.dataflow import Node
from regraft.core.traversal import reach
from regraft.lower.dataflow import STRUCTURAL, Pruned, Write

# Which input of an op is the list. For TensorArrays it is the last.
_WRITES = {"TensorArrayWriteV2": -1, "TensorArrayWriteV3": -1, "TensorListPushBack": 0, "TensorListSetItem": 0}
_STACKS = {"TensorArrayGatherV2": -1, "TensorArrayGatherV3": -1, "TensorListGather": 0, "TensorListStack": 0}


def mark_uniform_writes(pruned: Pruned, prefix: str = "") -> Pruned:
    """Mark the writes to lists that are stacked later, or are declared to hold items of one shape."""
    nodes, tracer = pruned.nodes, pruned.guards.tracer
    writes, stacks = ({prefix + op: position for op, position in ops.items()} for ops in (_WRITES, _STACKS))

    def earlier(name: str) -> list[str]:
        node = nodes.get(name)
        if node is None or not node.inputs:
            return []
        if (position := writes.get(node.op, stacks.get(node.op))) is not None:
            return [node.inputs[position].node]
        return [ref.node for ref in node.inputs[: None if node.op == "Merge" else 1] if node.op in STRUCTURAL]

    def is_declared(write: Node) -> bool:
        array = tracer.producer(tracer.source(write.inputs[0])) if write.inputs else None
        return array is not None and bool(array.attrs.get("identical_element_shapes"))

    stacked = reach((name for name, node in nodes.items() if node.op in stacks), earlier)
    uniform = (node for name, node in nodes.items() if node.op in writes and (name in stacked or is_declared(node)))
    return replace(pruned, nodes={**nodes, **{node.name: replace(node, uniform=True) for node in uniform}})


def uniform_write(node: Node, prefix: str = "") -> Write | None:
    """The operands of a node that was so marked."""
    if not node.uniform:
        return None
    match node.op.removeprefix(prefix), node.inputs:
        case "TensorArrayWriteV2" | "TensorArrayWriteV3", (_, index, item, flow):
            return Write(flow, index, item)
        case "TensorListSetItem", (items, index, item):
            return Write(items, index, item, node.attr("resize_if_index_out_of_bounds", False))
        case "TensorListPushBack", (items, item):
            return Write(items, None, item)
    return None
