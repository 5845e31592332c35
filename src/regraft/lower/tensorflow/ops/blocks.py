"""Ops that move blocks of space to the channels or the batch, and back."""

from dataclasses import dataclass

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of
from regraft.graph.layout import under
from regraft.graph.terms import compute
from regraft.lower.registry import tensorflow_op
from regraft.lower.tensorflow.ops.operands import Size, entries, fixed, integers, product, ranked, reshape, sizes
from regraft.lower.tensorflow.ops.windows import Layout, Window, patches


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
    shape, outer = sizes(g, cells), layout.space + 1
    return reshape(g, cells, [*shape[:outer], product(g, shape[outer:])])


@dataclass(frozen=True)
class _Folded:
    """What a SpaceToBatchND was given."""

    x: Value
    block: list[int]
    pads: list[Size]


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
    batch, *rest = sizes(g, padded)
    outer = [compute(g, lambda n, size: n // size, n, size) for n, size in zip(rest, block, strict=False)]
    y = reshape(g, padded, [batch, *(n for pair in zip(outer, block, strict=True) for n in pair), *rest[count:]])
    y = g.transpose(y, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, g.rank(y))])
    y = reshape(g, y, [product(g, [batch, *block]), *outer, *rest[count:]])
    if max(block, default=1) > 1:
        y.meta["folded"] = _Folded(x, block, pads)
    return y


@tensorflow_op("BatchToSpace", "BatchToSpaceND")
def batch_to_space(g: Builder, node: Node, x: Value, *operands: Value) -> Value:
    block, crops = _block(g, node, operands)
    if (dilated := _dilated_convolution(g, x, block, crops)) is not None:
        return dilated
    count, (batch, *rest) = len(block), sizes(g, x)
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


def _dilated_convolution(g: Builder, y: Value, block: list[int], crops: list[Size]) -> Value | None:
    """TensorFlow 1 writes one as a plain convolution between a SpaceToBatchND and its inverse."""
    conv = None if (base := under(y)) is None else base.producer()
    if conv is None or conv.op_type != "Conv" or conv.inputs[0] is None:
        return None
    entry, attrs = conv.inputs[0].producer(), attributes_of(conv)
    if entry is None or entry.op_type != "Transpose" or (source := entry.inputs[0]) is None:
        return None
    folded, rank = source.meta.get("folded"), len(block) + 2
    if folded is None or folded.block != block or attributes_of(entry)["perm"] != (0, rank - 1, *range(1, rank - 1)):
        return None
    if any(attrs.get("pads", [1])) or set(attrs["strides"]) != {1} or "dilations" in attrs:
        return None
    net = fixed([compute(g, lambda pad, crop: pad - crop, *pair) for pair in zip(folded.pads, crops, strict=True)])
    x, attrs = folded.x, attrs | {"dilations": block}
    if all(n is not None and n >= 0 for n in net):
        return g.channels_last(
            g.op("Conv", g.channels_first(x), *conv.inputs[1:], **attrs | {"pads": [*net[::2], *net[1::2]]})
        )
    x = g.op("Pad", g.channels_first(x), g.ints([0, 0, *folded.pads[::2], 0, 0, *folded.pads[1::2]]))
    return _crop(g, g.channels_last(ranked(g, g.op("Conv", x, *conv.inputs[1:], **attrs), rank)), crops)
