"""Random numbers. They have the source's distributions, but are other draws, whatever the seeds."""

import numpy as np

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops.operands import Integers, limits
from regraft.ops.shapes import full


def draw(g: Builder, op: str, shape: Integers, dtype: DType) -> Term:
    """In float32, unless float64 is wanted."""
    return Term(g, g.op(op, full(g, shape, 0, np.dtype(np.float64 if dtype == np.float64 else np.float32))))


def uniform(g: Builder, shape: Integers, dtype: DType) -> Value:
    """Dropout is floor(keep_prob + u). To keep everything at 1, u must stay so far below 1 that 1 + u is below 2."""
    return draw(g, "RandomUniformLike", shape, dtype).op("Min", 1 - float(limits(dtype).eps)).cast(dtype).value
