"""Attention in one form, whatever its spelling. Tensors are (batch, heads, positions, features)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regraft.comparing.diagnosis.faults.attention.rotary import Rotary
from regraft.core.dtypes import Array

# What becomes of a query that may see no key: with -1e9, in PyTorch's fused attention, with -1e4, and with -inf.
EMPTY_ROWS = ("uniform", "zeros", "unmasked", "NaN")


def merged(x: Array) -> Array:
    """(batch, positions, heads * features)"""
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def split(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class Attention:
    """The queries and the keys are as they were before `rotary`, and shared keys and values are repeated.

    `bias` and `hidden` broadcast to the scores, (batch, heads, queries, keys). `axis` is that of the softmax.
    """

    queries: Array
    keys: Array
    values: Array
    scale: float
    bias: Array
    hidden: Array
    rotary: Rotary | None = None
    axis: int = -1
    merge: Callable[[Array], Array] = merged
    empty_rows: str = EMPTY_ROWS[0]

    @property
    def heads(self) -> int:
        return int(self.queries.shape[1])

    @property
    def lengths(self) -> tuple[int, int]:
        """Of the queries and of the keys."""
        return self.queries.shape[2], self.keys.shape[2]

    @property
    def score_count(self) -> int:
        return math.prod(self.queries.shape[:3]) * self.lengths[1]

    @property
    def has_empty_rows(self) -> bool:
        return bool(self.hidden.all(self.axis).any())

    def result(self) -> Array:
        """With the heads merged."""
        queries, keys = self.rotary.turn(self.queries, self.keys) if self.rotary else (self.queries, self.keys)
        scores = queries @ keys.swapaxes(2, 3) * self.scale + self.bias
        empty = self.hidden.all(self.axis, keepdims=True)
        scores = np.where(self.hidden & ~empty, -np.inf, scores)
        if self.empty_rows == "uniform":
            scores = np.where(empty, 0, scores)
        weights = np.exp(scores - scores.max(self.axis, keepdims=True))
        weights /= weights.sum(self.axis, keepdims=True)
        if self.empty_rows in ("zeros", "NaN"):
            weights = np.where(empty, 0 if self.empty_rows == "zeros" else np.nan, weights)
        return self.merge(weights @ self.values)


Change = Callable[[Attention], Attention]


@dataclass(frozen=True)
class Mistake:
    change: Change
    finding: str
    fix: str
    kind: str = "attention"
