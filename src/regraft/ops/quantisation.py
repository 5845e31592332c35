"""Quantised numbers. The order of the float32 operations matters: a last digit decides which way a value is rounded."""

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.grid import Grid
from regraft.graph.builder import Builder
from regraft.graph.common import Value, made_by
from regraft.graph.formulas import Term, round_away, where
from regraft.graph.initialisers import array_of
from regraft.graph.layout import under
from regraft.ops.operands import within
from regraft.ops.shapes import unsqueeze


def clamp(x: Term, low: Term | float, high: Term | float) -> Term:
    return x.op("Min", high).op("Max", low)


def as_constant(g: Builder, x: Value) -> Value:
    """A known end of a range, or a scale, is no weight. As a plain constant it folds away with what follows from it."""
    return x if (known := g.known(x)) is None else g.constant(known)


def dequantise(g: Builder, levels: Value, scale: Value, zero_point: int = 0) -> Value:
    x = Term(g, levels).cast(np.float32)
    return ((x - zero_point if zero_point else x) * scale).value


def fake_quantise(g: Builder, x: Value, *ends: Value | float, bits: int, narrow: bool) -> Value:
    """Round to the levels between two ends, which are first nudged so that zero is a level.

    TensorFlow's kernels divide by the step if the ends are tensors, and multiply by its inverse if they are numbers.
    """
    given = (end if isinstance(end, Value) else g.constant(end, np.float32) for end in ends)
    low, high = (Term(g, as_constant(g, end)) for end in given)
    first, last = int(narrow), 2 ** within("num_bits", bits, 2, 16) - 1
    unset = (low == 0) & (high == 0)
    step = where(unset, 1, (high - low) / (last - first))
    zero = round_away(clamp(first - low / step, first, last))
    bottom, top = (first - zero) * step, where(unset, 0, (last - zero) * step)
    shifted = clamp(Term(g, x), bottom, top) - bottom
    levels = shifted / step if isinstance(ends[0], Value) else shifted * ((last - first) / (high - low))
    return ((levels + 0.5).op("Floor") * step + bottom).value


def to_levels(g: Builder, x: Value, grid: Grid) -> Value:
    """Round to the nearest level. Opset 18 has QuantizeLinear only for 8 bits, so wider levels are spelt out."""
    x = _without_idle_clamp(g, x, grid)
    if grid.dtype.itemsize == 1:
        g.hint(integer_kernels=True)
        return g.op("QuantizeLinear", x, *_parameters(grid), axis=grid.axis if grid.per_channel else None)
    (scale, zero), limits = grid.parameters(g.rank(x)), np.iinfo(grid.dtype)
    levels = (Term(g, x) / scale).op("Round")
    highest = np.nextafter(np.float32(limits.max), 0) if grid.dtype.itemsize > 2 else limits.max  # it would round up
    return (levels + zero if zero.any() else levels).op("Clip", limits.min, float(highest)).cast(grid.dtype).value


def from_levels(g: Builder, levels: Value, grid: Grid) -> Value:
    """The real numbers, in float32."""
    if grid.dtype.itemsize == 1 or (grid.dtype == np.int32 and not any(grid.zero_points)):
        scale, zero = _parameters(grid)
        axis = grid.axis if grid.per_channel else None
        return g.op("DequantizeLinear", levels, scale, zero if grid.dtype.itemsize == 1 else None, axis=axis)
    scale, zero = grid.parameters(g.rank(levels))
    x = Term(g, levels).cast(np.float32)
    return ((x - zero if zero.any() else x) * scale).value


def rounded(g: Builder, x: Value, grid: Grid | None) -> Value:
    """The nearest real numbers that the grid has, if there is one."""
    return x if grid is None else from_levels(g, to_levels(g, x, grid), grid)


def clamp_to_grid(g: Builder, x: Value, grid: Grid) -> Value:
    """As `rounded`, but only what lies outside the grid's range is changed."""
    return x if grid.per_channel else g.op("Clip", _without_idle_clamp(g, x, grid), *grid.ends)


def gather_rows(g: Builder, table: Value, indices: Value) -> Value:
    """Of a quantised table, only the rows that are wanted are dequantised."""
    node = made_by(table, "DequantizeLinear")
    levels, scale, zero = (*node.inputs, None)[:3] if node else (None, None, None)
    if node is None or levels is None or scale is None or zero is None:
        return g.op("Gather", table, indices)
    if not g.rank(scale) or node.attributes.get_int("axis", 1) != 0:
        axis = node.attributes.get_int("axis", 1) + g.rank(indices) - 1 if g.rank(scale) else None
        return g.op("DequantizeLinear", g.op("Gather", levels, indices), scale, zero, axis=axis)
    behind = range(g.rank(indices), g.rank(indices) + g.rank(table) - 1)
    scales, zeros = (g.cast(unsqueeze(g, g.op("Gather", x, indices), behind), np.float32) for x in (scale, zero))
    return ((Term(g, g.op("Gather", levels, indices)).cast(np.float32) - zeros) * scales).value


def _parameters(grid: Grid) -> tuple[Array, Array]:
    limits, shape = np.iinfo(grid.dtype), (-1,) if grid.per_channel else ()
    if not limits.min <= min(grid.zero_points) <= max(grid.zero_points) <= limits.max:
        raise RegraftError(f"a zero point lies outside the range of {grid.dtype}")
    return np.array(grid.scales, np.float32).reshape(shape), np.array(grid.zero_points, grid.dtype).reshape(shape)


def _without_idle_clamp(g: Builder, x: Value, grid: Grid) -> Value:
    """The input of a Relu or a Clip that the grid's own ends make needless. It would keep a runtime from fusing ops."""
    base = under(x)
    node = made_by(base or x, "Clip", "Relu")
    if node is None or node.inputs[0] is None or grid.per_channel:
        return x
    bounds = [0.0, np.inf] if node.op_type == "Relu" else [array_of(bound) for bound in node.inputs[1:]]
    if len(bounds) != 2 or bounds[0] is None or bounds[1] is None:
        return x
    (lowest, highest), half_step = grid.ends, grid.scales[0] / 2
    if bounds[0] >= lowest + half_step or bounds[1] <= highest - half_step:
        return x
    return node.inputs[0] if base is None else g.channels_last(node.inputs[0])
