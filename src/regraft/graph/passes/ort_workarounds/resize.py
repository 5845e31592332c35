"""ONNX Runtime rounds the coordinates of a bilinear resize in its own way, which shows in a large image.

Where the sizes are known, the lowering sees to that. Where they are dynamic it leaves a hint, and the run decides.
"""

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, layer_of
from regraft.graph.control_flow import cond
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.graph.passes.ort_workarounds.bad_values import without_hints

_SMALL = 512  # below this, the last digit of a coordinate is 2^-15 of a cell


def may_drift(node: ir.Node) -> bool:
    return node.op_type == "Resize" and layer_of(node).hints.get("float32_coordinates", False)


def gather_if_large(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    x, sizes, attrs = Term(g, inputs[0]), Term(g, inputs[3]), attributes_of(node)

    def gathered() -> list[Value]:
        mode = attrs["coordinate_transformation_mode"]
        return [_along(_along(x, 3, sizes.op("Gather", 3), mode), 2, sizes.op("Gather", 2), mode).value]

    with without_hints(g, node):
        large = x.op("Shape", start=2).op("ReduceMax", keepdims=0) > _SMALL
        return cond(g, large.value, gathered, lambda: [g.op("Resize", *inputs, **attrs)])


def _along(x: Term, axis: int, count: Term, mode: str) -> Term:
    """Each coordinate is the cell's number times one float32 scale."""
    g, centre = x.g, 0.5 if mode == "half_pixel" else 0
    old, new = x.op("Shape").op("Gather", axis).cast(np.float32), count.cast(np.float32)
    scale = where(new > 1, (old - 1) / (new - 1), old) if mode == "align_corners" else old / new
    place = (Term(g, g.op("Range", 0, count.value, 1)).cast(np.float32) + centre) * scale - centre
    cell = place.op("Floor")
    low, high = (x.op("Gather", larger(smaller(at, old - 1), 0).cast(np.int64), axis=axis) for at in (cell, cell + 1))
    return low + (high - low) * (place - cell).op("Reshape", [-1, 1][: 4 - axis])
