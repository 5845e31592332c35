"""Moving blocks of space to the channels or the batch, and back."""

import math
from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops.layout import CHANNELS_LAST, Layout
from regraft.ops.padding import crop_space, pad_space
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, entries, product
from regraft.ops.windows import patches


def space_to_depth(g: Builder, x: Value, *, block: int, layout: Layout) -> Value:
    """The new channels run over the block's rows, then its columns, then the old channels."""
    return layout.leave(g, g.op("SpaceToDepth", layout.enter(g, x, 4), blocksize=block))


def depth_to_space(g: Builder, x: Value, *, block: int, layout: Layout) -> Value:
    return layout.leave(g, g.op("DepthToSpace", layout.enter(g, x, 4), blocksize=block))


def extract_patches(g: Builder, x: Value, *, window: Window) -> Value:
    """Channels last. What the window sees at each place becomes the channels, ordered as by `space_to_depth`."""
    cells = patches(g, CHANNELS_LAST.enter(g, x, window.rank + 2), window)
    cells = g.transpose(cells, [0, *range(2, g.rank(cells)), 1])
    shape, outer = g.sizes(cells), window.rank + 1
    return reshape(g, cells, [*shape[:outer], product(g, shape[outer:])])


def space_to_batch(g: Builder, x: Value, paddings: Value, *, block: Sequence[int]) -> Value:
    """The block's axes follow the batch. `paddings` has a row for each: the cells to add before it, and after it."""
    count = len(block)
    padded = pad_space(g, x, *_before_and_after(g, paddings, block), first=1)
    batch, *rest = g.sizes(padded)
    outer = [compute(g, lambda n, size: n // size, n, size) for n, size in zip(rest, block, strict=False)]
    y = reshape(g, padded, [batch, *(n for pair in zip(outer, block, strict=True) for n in pair), *rest[count:]])
    y = g.transpose(y, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, g.rank(y))])
    return reshape(g, y, [product(g, [batch, *block]), *outer, *rest[count:]])


def batch_to_space(g: Builder, x: Value, crops: Value, *, block: Sequence[int]) -> Value:
    before, after = _before_and_after(g, crops, block)
    count, (batch, *rest) = len(block), g.sizes(x)
    batch = compute(g, lambda n: n // math.prod(block), batch)
    y = reshape(g, x, [*block, batch, *rest])
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    y = g.transpose(y, [count, *pairs, *range(2 * count + 1, g.rank(y))])
    space = [product(g, pair) for pair in zip(rest, block, strict=False)]
    return crop_space(g, reshape(g, y, [batch, *space, *rest[count:]]), before, after, first=1)


def _before_and_after(g: Builder, amounts: Value, block: Sequence[int]) -> tuple[list[Size], list[Size]]:
    if min(block, default=1) < 1:
        raise RegraftError(f"the block {list(block)} must be positive")
    flat = entries(g, amounts, 2 * len(block))
    return flat[::2], flat[1::2]
