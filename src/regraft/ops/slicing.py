"""Slices and reversals."""

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.sizes import Size

END = np.iinfo(np.int64).max  # as the end of a slice: all that is left


def part(g: Builder, x: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
    return g.op("Slice", x, g.ints([start]), g.ints([stop]), [axis], None if step == 1 else [step])
