"""Ops that move blocks of space to the channels or the batch, and back."""

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.windows import layout_of, spatial, window_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import blocks
from regraft.ops.layout import CHANNELS_LAST
from regraft.ops.operands import integers


@tensorflow_op("DepthToSpace", "SpaceToDepth")
def between_depth_and_space(g: Builder, node: Node, x: Value) -> Value:
    move = blocks.depth_to_space if node.op == "DepthToSpace" else blocks.space_to_depth
    return move(g, x, block=node.attr("block_size"), layout=layout_of(node))


@tensorflow_op("BatchToSpace", "BatchToSpaceND", "SpaceToBatch", "SpaceToBatchND")
def between_batch_and_space(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    block = integers(g, operands[0], "the block") if node.op.endswith("ND") else [node.attr("block_size")] * 2
    move = blocks.batch_to_space if node.op.startswith("Batch") else blocks.space_to_batch
    return move(g, x, operands[-1], block=block)


@tensorflow_op("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(g: Builder, node: Node, x: Value) -> Value:
    kernel = spatial(CHANNELS_LAST, 2 if node.op == "ExtractImagePatches" else 3, node.attr("ksizes"), "ksizes")
    return blocks.extract_patches(g, x, window=window_of(node, CHANNELS_LAST, kernel))
