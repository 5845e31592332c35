"""Ops that are TensorFlow's own, which its registry lowers: Flex ops, and the two audio ops that keep their names."""

from collections.abc import Collection

from regraft.core.dataflow import Node
from regraft.core.traversal import reach
from regraft.formats.tflite.network import Operator
from regraft.lower.dataflow import STRUCTURAL, Pruned, Write

AUDIO_OPS = ("AudioSpectrogram", "Mfcc")

_WRITES = ("FlexTensorListPushBack", "FlexTensorListSetItem")
_STACKS = ("FlexTensorListGather", "FlexTensorListStack")


def tensorflow_type(op: Operator) -> str:
    """Empty for an op that is not TensorFlow's."""
    return op.type if op.is_custom and op.type in AUDIO_OPS else op.flex_type


def uniform_writes(pruned: Pruned) -> Collection[str]:
    """The writes to lists that are stacked later, whose items must therefore have one shape."""

    def earlier(name: str) -> list[str]:
        node = pruned.nodes.get(name)
        if node is None or node.op not in (*_WRITES, *_STACKS, *STRUCTURAL):
            return []
        return [ref.node for ref in node.inputs[: None if node.op == "Merge" else 1]]

    stacked = reach((name for name, node in pruned.nodes.items() if node.op in _STACKS), earlier)
    return [name for name, node in pruned.nodes.items() if node.op in _WRITES and name in stacked]


def as_write(node: Node) -> Write | None:
    match node.op, node.inputs:
        case "FlexTensorListSetItem", (items, index, item):
            return Write(items, index, item, node.attr("resize_if_index_out_of_bounds", False))
        case "FlexTensorListPushBack", (items, item):
            return Write(items, None, item)
    return None
