"""Ops that move blocks of space to the channels or the batch, and back."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.lower.registry import tensorflow_op
from regraft.ops.operands import integers
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, entries, product
from regraft.ops.windows import Layout, Window, patches


@tensorflow_op("DepthToSpace", "SpaceToDepth")
def between_depth_and_space(g: Builder, node: Node, x: Value) -> Value:
    layout = Layout.of(node, 2)
    return layout.leave(g, g.op(node.op, layout.enter(g, x), blocksize=node.attr("block_size")))


@tensorflow_op("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(g: Builder, node: Node, x: Value) -> Value:
    layout = Layout(2 if node.op == "ExtractImagePatches" else 3)
    window = Window.of(node, layout, layout.spatial(node.attr("ksizes"), "ksizes"))
    cells = patches(g, window, layout.enter(g, x))
    cells = g.transpose(cells, [0, *range(2, g.rank(cells)), 1])
    shape, outer = g.sizes(cells), layout.space + 1
    return reshape(g, cells, [*shape[:outer], product(g, shape[outer:])])


def _block(g: Builder, node: Node, operands: tuple[Value, ...]) -> tuple[list[int], list[Size]]:
    """The block's sizes, and the amounts before and after each of its axes."""
    block = integers(g, operands[0], "the block") if node.op.endswith("ND") else [node.attr("block_size")] * 2
    if min(block, default=1) < 1:
        raise RegraftError(f"the block {block} must be positive")
    return block, entries(g, operands[-1], 2 * len(block))


@tensorflow_op("SpaceToBatch", "SpaceToBatchND")
def space_to_batch(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    block, pads = _block(g, node, operands)
    count, others = len(block), [0] * (g.rank(x) - len(block) - 1)
    padded = x if set(pads) <= {0} else g.op("Pad", x, g.ints([0, *pads[::2], *others, 0, *pads[1::2], *others]))
    batch, *rest = g.sizes(padded)
    outer = [compute(g, lambda n, size: n // size, n, size) for n, size in zip(rest, block, strict=False)]
    y = reshape(g, padded, [batch, *(n for pair in zip(outer, block, strict=True) for n in pair), *rest[count:]])
    y = g.transpose(y, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, g.rank(y))])
    return reshape(g, y, [product(g, [batch, *block]), *outer, *rest[count:]])


@tensorflow_op("BatchToSpace", "BatchToSpaceND")
def batch_to_space(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    block, crops = _block(g, node, operands)
    count, (batch, *rest) = len(block), g.sizes(x)
    batch = compute(g, lambda n: n // int(np.prod(block)), batch)
    y = reshape(g, x, [*block, batch, *rest])
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    y = g.transpose(y, [count, *pairs, *range(2 * count + 1, g.rank(y))])
    space = [product(g, pair) for pair in zip(rest, block, strict=False)]
    return _crop(g, reshape(g, y, [batch, *space, *rest[count:]]), crops)


def _crop(g: Builder, y: Value, crops: list[Size]) -> Value:
    if set(crops) <= {0}:
        return y
    axes = list(range(1, len(crops) // 2 + 1))
    stops = [compute(g, lambda n, cut: n - cut, g.size(y, axis), crops[2 * axis - 1]) for axis in axes]
    return g.op("Slice", y, g.ints(crops[::2]), g.ints(stops), axes)
