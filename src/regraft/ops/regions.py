"""Pooling over regions of interest, each given as (image, x1, y1, x2, y2)."""

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, round_away
from regraft.ops.resize import real_range
from regraft.ops.shapes import reshape
from regraft.ops.sizes import Size, product


def position_sensitive_pool(g: Builder, x: Value, rois: Value, *, bins: int, depth: int, scale: float) -> Value:
    """R-FCN's: each bin averages over its cells in a channel of its own.

    A bin's cells are picked by a mask of rows and a mask of columns. The rows of all images are stacked, so that the
    first mask picks the image too, and no region needs its own copy of the input.
    """
    image, x1, y1, x2, y2 = g.ops("Split", 5, rois, [1] * 5, axis=1)
    batch, _, height, width = g.sizes(x)
    regions, stacked = g.size(rois, 0), product(g, [batch, height])
    rows = _bin_weights(g, y1, y2, height, bins, scale)
    columns = _bin_weights(g, x1, x2, width, bins, scale)
    in_image = g.cast(g.op("Equal", g.cast(image, np.int64), g.op("Range", 0, batch, 1)), np.float32)
    rows = g.op("Mul", g.op("Unsqueeze", rows, [2]), g.op("Unsqueeze", in_image, [1, 3]))
    rows = g.transpose(reshape(g, rows, [regions, bins, stacked]), [1, 0, 2])
    maps = g.transpose(reshape(g, x, [batch, depth, bins, bins, height, width]), [2, 0, 4, 1, 3, 5])
    strips = g.op("MatMul", rows, reshape(g, maps, [bins, stacked, product(g, [depth, bins, width])]))
    cells = g.op("Mul", reshape(g, strips, [bins, regions, depth, bins, width]), g.op("Unsqueeze", columns, [1]))
    return g.transpose(g.op("ReduceSum", cells, [4], keepdims=0), [1, 2, 0, 3])


def _bin_weights(g: Builder, first: Value, last: Value, size: Size, bins: int, scale: float) -> Value:
    """(regions, bins, size): each cell's share in the average of each bin along one axis. An empty bin has none."""
    start, end = round_away(Term(g, first)) * scale, (round_away(Term(g, last)) + 1) * scale
    length = larger(end - start, 0.1) / bins
    index, cells = np.arange(bins, dtype=np.float32), real_range(g, size)
    low = (length * index + start).op("Floor").op("Unsqueeze", [2])
    high = (length * (index + 1) + start).op("Ceil").op("Unsqueeze", [2])
    inside = ((cells >= low) & (cells < high)).cast(np.float32)
    return (inside / larger(inside.op("ReduceSum", [2]), 1)).value
