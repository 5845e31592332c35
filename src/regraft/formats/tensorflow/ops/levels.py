"""TensorFlow's quantised tensors: integers, and the range of real numbers that they span (its mode MIN_FIRST).

It has two sets of conversions, which round differently: one in float32 for whole tensors, and one in float64 for single
numbers. Each is followed step by step, since a last digit decides which way a value is rounded.
"""

from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, round_away, where
from regraft.ops.operands import scalar
from regraft.ops.quantisation import as_constant, clamp

_HIGHEST_FLOAT = 2147483520.0  # the last float32 that an int32 holds


def wide(x: Term) -> Term:
    return x.cast(np.float64)


def single(x: Term) -> Term:
    return x.cast(np.float32)


@dataclass(frozen=True)
class Range:
    """The ends are float32, and `dtype` is that of the levels."""

    low: Term
    high: Term
    dtype: DType

    @classmethod
    def of(cls, g: Builder, x: Value, low: Value, high: Value) -> "Range":
        first, last = (Term(g, scalar(g, as_constant(g, end))) for end in (low, high))
        return cls(first, last, g.dtype(x))

    @property
    def lowest(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def highest(self) -> int:
        return int(np.iinfo(self.dtype).max)

    @property
    def steps(self) -> int:
        return self.highest - self.lowest

    @property
    def step(self) -> Term:
        """In float64."""
        return wide(self.high - self.low) / self.steps

    def results(self, levels: Term) -> list[Value]:
        """What an op gives: the tensor, and its range."""
        return [levels.cast(self.dtype).value, self.low.value, self.high.value]

    def reals(self, levels: Value) -> Term:
        step = single(self.step)
        start: Term = where(self.low == self.high, self.low, round_away(self.low / step) * step)
        return (start - step * self.lowest) + single(Term(self.low.g, levels)) * step

    def levels(self, reals: Term) -> Term:
        scale = where(self.low == self.high, 0, single(self.steps / wide(self.high - self.low)))
        exact = round_away(reals * scale) - (round_away(self.low * scale) - self.lowest)
        return clamp(exact, self.lowest, min(self.highest, _HIGHEST_FLOAT)).cast(np.int32)

    def real(self, level: Term) -> Term:
        start = wide(round_away(self.low / single(self.step)) * single(self.step))
        return where(self.low == self.high, self.low, single(start + (wide(level) - self.lowest) * self.step))

    def level(self, real: Term | float, *, clamped: bool = True) -> Term:
        """As an int64."""
        count = self.steps + 1
        scale = count / (wide(self.high - self.low) * (count / self.steps))
        real = wide(real) if isinstance(real, Term) else real
        exact = round_away(scale * real) - round_away(wide(self.low) * scale)
        level = where(self.low == self.high, 0, exact) + self.lowest
        return (clamp(level, self.lowest, self.highest) if clamped else level).cast(np.int64)

    @property
    def zero(self) -> Term:
        """The level of 0, which need not be in the range."""
        return self.level(0.0, clamped=False)
