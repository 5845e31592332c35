"""What must be known about the ops on lists before they are built: their writes, and the order of those."""

from collections.abc import Collection, Iterator

from regraft.core.dataflow import Node, Ref
from regraft.core.request import Blocker
from regraft.core.traversal import grouped, reach
from regraft.lower.dataflow import STRUCTURAL, Pruned, Write
from regraft.lower.dataflow.conditions import both

# Which input of an op is the list. For TensorArrays it is the last.
_WRITES = {"TensorArrayWriteV2": -1, "TensorArrayWriteV3": -1, "TensorListPushBack": 0, "TensorListSetItem": 0}
_ARRAY_WRITES = ("TensorArrayWrite", "TensorArrayScatter", "TensorArraySplit")
_STACKS = {"TensorArrayGatherV2": -1, "TensorArrayGatherV3": -1, "TensorListGather": 0, "TensorListStack": 0}


def takes_lists(op: str) -> bool:
    return op.startswith(("TensorArray", "TensorList"))


def uniform_writes(pruned: Pruned) -> Collection[str]:
    """The writes to lists that are stacked later, or are declared to hold items of one shape."""
    nodes, tracer = pruned.nodes, pruned.guards.tracer

    def earlier(name: str) -> list[str]:
        node = nodes.get(name)
        if node is None or not node.inputs:
            return []
        if (position := (_WRITES | _STACKS).get(node.op)) is not None:
            return [node.inputs[position].node]
        return [ref.node for ref in node.inputs[: None if node.op == "Merge" else 1] if node.op in STRUCTURAL]

    def is_declared(write: Node) -> bool:
        array = tracer.producer(tracer.source(write.inputs[0])) if write.inputs else None
        return array is not None and bool(array.attrs.get("identical_element_shapes"))

    stacked = reach((name for name, node in nodes.items() if node.op in _STACKS), earlier)
    return {name for name, node in nodes.items() if node.op in _WRITES and (name in stacked or is_declared(node))}


def writes_outside_the_flow(pruned: Pruned) -> Iterator[Blocker]:
    """Writes to a TensorArray that only a control edge puts before a read of it. The list does not follow those."""
    guards, tracer = pruned.guards, pruned.guards.tracer
    unneeded = (x for x in guards.order if x.name not in pruned.nodes and guards.of(Ref(x.name)) is not None)
    writers = [x for x in unneeded if x.inputs and x.op.startswith(_ARRAY_WRITES)]
    edges = ((before, x.name) for x in guards.order for before in (*(ref.node for ref in x.inputs), *x.control))
    followers = grouped(edges if writers else ())
    for writer in writers:
        later = (pruned.nodes[x] for x in reach([writer.name], lambda x: followers.get(x, ())) if x in pruned.nodes)
        for reader in (x for x in later if takes_lists(x.op) and x.inputs):
            same = tracer.source(reader.inputs[0]) == tracer.source(writer.inputs[0])
            if same and both(guards.of_node[reader.name], guards.of_node[writer.name]) is not None:
                reason = f"it changes an array that {reader.name} then reads without its flow"
                yield Blocker(writer.op, (writer.name,), reason, f"feed that value: --input {reader.name}=FILE")
                return


def as_write(node: Node) -> Write | None:
    match node.op, node.inputs:
        case "TensorArrayWriteV2" | "TensorArrayWriteV3", (_, index, item, flow):
            return Write(flow, index, item)
        case "TensorListSetItem", (items, index, item):
            return Write(items, index, item, node.attr("resize_if_index_out_of_bounds", False))
        case "TensorListPushBack", (items, item):
            return Write(items, None, item)
    return None
