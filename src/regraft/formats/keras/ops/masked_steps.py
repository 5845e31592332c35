"""Run a recurrent layer under a mask with gaps anywhere, which ONNX's layers cannot take.

A masked step changes no state. So each row's unmasked steps are moved to its front, the layer runs as it is, and every
step then takes the result of the last unmasked one up to it.
"""

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.shapes import count_to, reshape, unsqueeze
from regraft.ops.sizes import product


class MaskedSteps:
    """`mask` is (steps, batch), and so are the first axes of every sequence."""

    def __init__(self, g: Builder, mask: Value) -> None:
        self._g, self._mask = g, Term(g, mask)
        self._counts = self._mask.cast(np.int64).op("CumSum", g.constant(0))
        self.lengths = g.op("Gather", self._counts.value, -1)

    def packed(self, xs: Value) -> Value:
        g, steps = self._g, self._g.size(xs, 0)
        earliness = -Term(g, unsqueeze(g, count_to(g, steps), [1]))
        keys = where(self._mask, earliness, earliness - steps)
        order = g.ops("TopK", 2, keys.value, g.ints([steps]), axis=0)[1]
        return g.declare(self._rows(xs, Term(g, order)), g.shape(xs))

    def spread(self, ys: Value, before: Value) -> Value:
        """`before` is the result of the steps that come before a row's first unmasked one."""
        return self._g.declare(self._rows(self._after(before, ys), self._counts), self._g.shape(ys))

    def last(self, ys: Value, before: Value) -> Value:
        return self._rows(self._after(before, ys), Term(self._g, self.lengths))

    def cleared(self, ys: Value) -> Value:
        return where(Term(self._g, unsqueeze(self._g, self._mask.value, range(2, self._g.rank(ys)))), ys, 0).value

    def unless_empty(self, state: Value, first: Value) -> Value:
        lengths = Term(self._g, unsqueeze(self._g, self.lengths, range(1, self._g.rank(state))))
        return where(lengths > 0, state, first).value

    def _after(self, first: Value, ys: Value) -> Value:
        return self._g.op("Concat", unsqueeze(self._g, first, [0]), ys, axis=0)

    def _rows(self, xs: Value, steps: Term) -> Value:
        """For each row of the batch, its own steps."""
        g = self._g
        count, batch, *rest = g.sizes(xs)
        return g.op(
            "Gather", reshape(g, xs, [product(g, [count, batch]), *rest]), (steps * batch + count_to(g, batch)).value
        )
