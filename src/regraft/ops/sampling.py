"""Random numbers. They have the source's distributions, but are other draws, whatever the seeds."""

import numpy as np

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.operands import Integers, limits, ranked
from regraft.ops.shapes import full
from regraft.ops.sizes import number


def draw(g: Builder, op: str, shape: Integers, dtype: DType) -> Term:
    """In float32, unless float64 is wanted."""
    return Term(g, g.op(op, full(g, shape, 0, np.dtype(np.float64 if dtype == np.float64 else np.float32))))


def uniform(g: Builder, shape: Integers, dtype: DType) -> Value:
    """Dropout is floor(keep_prob + u). To keep everything at 1, u must stay so far below 1 that 1 + u is below 2."""
    return draw(g, "RandomUniformLike", shape, dtype).op("Min", 1 - float(limits(dtype).eps)).cast(dtype).value


def multinomial(g: Builder, logits: Value, count: int | Value) -> Value:
    """`count` classes for each row. Each is the one whose logit is the largest, once Gumbel noise is added."""
    shape = [g.size(ranked(g, logits, 2), 0), number(g, count), g.size(logits, 1)]
    fraction = draw(g, "RandomUniformLike", shape, np.dtype(np.float64))
    noisy = Term(g, logits).like(fraction).op("Unsqueeze", [1]) - (-fraction.op("Log")).op("Log")
    return noisy.op("ArgMax", axis=2, keepdims=0).value
