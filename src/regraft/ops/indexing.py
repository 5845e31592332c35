"""Gathers, scatters and one-hot codes."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.shapes import count_to, unsqueeze
from regraft.ops.sizes import Size


def as_indices(g: Builder, indices: Value) -> Value:
    g.hint(refuses_negative=True)
    if (known := g.known(indices)) is not None and known.min(initial=0) < 0:  # ONNX would count it from the end
        raise RegraftError(f"the index {known.min()} is out of range")
    return indices if g.dtype(indices) == np.int32 else g.cast(indices, np.int64)


def hot(g: Builder, indices: Value, depth: Size, axis: int = -1) -> Value:
    """Booleans, with a new axis. ONNX's OneHot would wrap negative indices around."""
    behind = 0 if axis == -1 else g.rank(indices) - axis
    classes = unsqueeze(g, count_to(g, depth), range(1, behind + 1))
    return g.op("Equal", g.op("Unsqueeze", g.cast(indices, np.int64), [axis]), classes)
