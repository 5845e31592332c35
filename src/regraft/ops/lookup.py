"""Lookups in a table whose keys are known before the run, with ops of ONNX's default domain.

Integers are found by a binary search. The one op there that looks strings up is `TfIdfVectorizer`, which answers with a
one-hot row, so a string's position is asked for a digit at a time.
"""

import math
from typing import Any

import numpy as np

from regraft.core.dtypes import STRING
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.shapes import unsqueeze

_LARGEST_BASE = 256


def find(g: Builder, keys: Value, values: Value, wanted: Value, default: Value) -> Value:
    """For each of `wanted`, the row of `values` that has it as its key, or else `default`."""
    rows = rows_of(g, keys)
    if not rows:
        return g.op("Expand", default, g.ints([g.op("Shape", wanted), *g.sizes(values)[1:]]))
    found, row = (find_strings if g.dtype(keys) == STRING else _find_integers)(g, rows, wanted)
    found = unsqueeze(g, found, range(1 - g.rank(values), 0))
    return g.op("Where", found, g.op("Gather", values, row), default)


def rows_of(g: Builder, keys: Value) -> dict[Any, int]:
    """For each key, the row of its value. Of equal keys the last one counts."""
    return {key: row for row, key in enumerate(g.require(keys, "the table's keys").ravel().tolist())}


def _find_integers(g: Builder, rows: dict[int, int], wanted: Value) -> tuple[Value, Value]:
    ordered = sorted(rows)
    keys, wanted = g.constant(ordered, np.int64), g.cast(wanted, np.int64)
    at = g.constant(0)
    for power in reversed(range((len(rows) - 1).bit_length())):
        further = g.op("Min", g.op("Add", at, 1 << power), len(rows) - 1)
        at = g.op("Where", g.op("Less", wanted, g.op("Gather", keys, further)), at, further)
    return g.op("Equal", g.op("Gather", keys, at), wanted), g.op("Gather", g.constant([rows[k] for k in ordered]), at)


def find_strings(g: Builder, rows: dict[bytes, int], wanted: Value) -> tuple[Value, Value]:
    # ONNX Runtime refuses an empty batch, so one more string is looked up and then cut off.
    column = g.op("Reshape", g.op("Concat", g.op("Reshape", wanted, [-1]), np.array([b""], STRING), axis=0), [-1, 1])
    try:
        words = [word.decode() for word in rows]
    except UnicodeDecodeError as error:
        raise RegraftError(f"the key {error.object!r} is not UTF-8, as ONNX's strings must be") from None
    count = max(rows.values()) + 1
    digits = max(1, math.ceil(math.log(count, _LARGEST_BASE)))
    base = math.floor(count ** (1 / digits)) + 1
    row = g.constant(0)
    for place in (base**digit for digit in range(digits)):
        hot = g.op(
            "TfIdfVectorizer",
            column,
            mode="TF",
            min_gram_length=1,
            max_gram_length=1,
            max_skip_count=0,
            ngram_counts=[0],
            ngram_indexes=[own // place % base for own in rows.values()],
            pool_strings=words,
        )
        row = g.op("Add", row, g.op("Mul", g.op("ArgMax", hot, axis=1, keepdims=0), place))
    found = g.op("Greater", g.op("ReduceMax", hot, [1], keepdims=0), 0.0)
    return _shaped(g, found, wanted), _shaped(g, row, wanted)


def _shaped(g: Builder, flat: Value, like: Value) -> Value:
    y = g.op("Reshape", g.op("Slice", flat, [0], [-1]), g.op("Shape", like), allowzero=1)
    return y if like.shape is None else g.declare(y, g.shape(like))
