"""Which ops take lists, and which writes to a list cannot be followed."""

from collections.abc import Iterator

from regraft.core.dataflow import Ref
from regraft.core.request import Blocker
from regraft.core.traversal import grouped, reach
from regraft.lower.dataflow import Pruned
from regraft.lower.dataflow.conditions import both

_ARRAY_WRITES = ("TensorArrayWrite", "TensorArrayScatter", "TensorArraySplit")


def takes_lists(op: str) -> bool:
    return op.startswith(("TensorArray", "TensorList"))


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
