"""Lookups in a table whose keys are known before the run, with ops of ONNX's default domain.

Integers are found by a binary search. The one op there that looks strings up is `TfIdfVectorizer`, which answers with a
one-hot row, so a string's position is asked for a digit at a time.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import STRING, Array, DType
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.shapes import unsqueeze

TEXT_FILES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_FINDS = ("LookupTableFind", "LookupTableFindV2")
_SIZES = ("LookupTableSize", "LookupTableSizeV2")
READERS = (*_FINDS, *_SIZES)

_LINE_NUMBER, _WHOLE_LINE = -1, -2
_LARGEST_BASE = 256


@tensorflow_op(*_FINDS)
def find(g: Builder, node: Node, keys: Value, wanted: Value, default: Value, values: Value) -> Value:
    rows = _rows(g, keys)
    if not rows:
        return g.op("Expand", default, g.ints([g.op("Shape", wanted), *g.sizes(values)[1:]]))
    found, row = (_find_strings if g.dtype(keys) == STRING else _find_integers)(g, rows, wanted)
    found = unsqueeze(g, found, range(1 - g.rank(values), 0))
    return g.op("Where", found, g.op("Gather", values, row), default)


@tensorflow_op(*_SIZES)
def size(g: Builder, node: Node, keys: Value, values: Value) -> Value:
    return g.constant(len(_rows(g, keys)))


def _rows(g: Builder, keys: Value) -> dict[Any, int]:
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


def _find_strings(g: Builder, rows: dict[bytes, int], wanted: Value) -> tuple[Value, Value]:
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


def is_string_comparison(g: Builder, node: Node, *inputs: object) -> bool:
    return node.op in ("Equal", "NotEqual") and any(isinstance(x, Value) and g.dtype(x) == STRING for x in inputs)


def compare_strings(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """Opset 18 has no `Equal` for strings, so both sides are looked up among those of the side that is known."""
    node.ignore("incompatible_shape_error")
    fixed, other = (a, b) if g.known(a) is not None else (b, a)
    words, rows = g.require(fixed, "one of two strings that are compared"), _rows(g, fixed)
    found, row = _find_strings(g, rows, other)
    own = np.reshape([rows[word] for word in words.flat], words.shape).astype(np.int64)
    same = g.op("And", found, g.op("Equal", row, own))
    return same if node.op == "Equal" else g.op("Not", same)


@tensorflow_op(*TEXT_FILES)
def read_text_file(g: Builder, node: Node) -> list[Value]:
    """The keys and the values. Each is the line, its number, or one of its fields."""
    path: Path = node.attr("path")
    lines = path.read_bytes().replace(b"\r", b"").split(b"\n")
    lines, count = lines if lines[-1] else lines[:-1], node.attr("vocab_size", -1)
    if count > len(lines):
        raise RegraftError(f"{path} has {len(lines)} lines, and the table needs {count}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise RegraftError(f"{path}: line {lines.index(b'') + 1} is empty")
    try:
        keys, values = (
            _column(node, lines, node.attr(f"{x}_index"), node.attr(f"{x}_dtype")) for x in ("key", "value")
        )
    except (IndexError, OverflowError, ValueError) as error:
        raise RegraftError(f"{path}: a line lacks a field, or a field is not of the table's type", str(error)) from None
    if len({*zip(keys.tolist(), values.tolist(), strict=True)}) != len({*keys.tolist()}):
        raise RegraftError(f"{path} gives one key two different values")
    return [g.constant(keys), g.constant(values)]


def _column(node: Node, lines: list[bytes], index: int, dtype: DType) -> Array:
    delimiter, offset = node.attr("delimiter", "\t").encode(), node.attr("offset", 0)
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype)
    fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
    if dtype == STRING:
        return np.array(fields, STRING)
    numbers = np.array(list(map(float if dtype.kind == "f" else int, fields)), dtype)
    return numbers + offset if dtype == np.int32 else numbers  # TensorFlow adds the offset to no other type of field
