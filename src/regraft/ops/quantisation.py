"""Quantised numbers. The order of the float32 operations matters: a last digit decides which way a value is rounded."""

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.operands import within


def round_away(x: Term) -> Term:
    """Halves go away from zero. Adding 0.5 first would itself round."""
    whole = abs(x).op("Floor")
    return (whole + (abs(x) - whole >= 0.5).like(x)) * x.op("Sign")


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
