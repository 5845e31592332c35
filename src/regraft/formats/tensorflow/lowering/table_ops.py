"""The ops that fill a table from a text file or read it, and comparisons of strings."""

from pathlib import Path

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import STRING, Array, DType
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import lookup

TEXT_FILES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_FINDS = ("LookupTableFind", "LookupTableFindV2")
_SIZES = ("LookupTableSize", "LookupTableSizeV2")
READERS = (*_FINDS, *_SIZES)

_LINE_NUMBER, _WHOLE_LINE = -1, -2


@tensorflow_op(*_FINDS)
def find(g: Builder, node: Node, keys: Value, wanted: Value, default: Value, values: Value) -> Value:
    return lookup.find(g, keys, values, wanted, default)


@tensorflow_op(*_SIZES)
def size(g: Builder, node: Node, keys: Value, values: Value) -> Value:
    return g.constant(len(lookup.rows_of(g, keys)))


def is_string_comparison(g: Builder, node: Node, *inputs: object) -> bool:
    return node.op in ("Equal", "NotEqual") and any(isinstance(x, Value) and g.dtype(x) == STRING for x in inputs)


def compare_strings(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """Opset 18 has no `Equal` for strings, so both sides are looked up among those of the side that is known."""
    node.ignore("incompatible_shape_error")
    fixed, other = (a, b) if g.known(a) is not None else (b, a)
    words, rows = g.require(fixed, "one of two strings that are compared"), lookup.rows_of(g, fixed)
    found, row = lookup.find_strings(g, rows, other)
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
