"""Read V1 checkpoints: one table, or several shards, with the values inside the records.

The record with the empty key lists each tensor's name, shape, type and slices. Every slice, even a whole tensor, is a
record of its own, whose `TensorProto` has a list of values and neither type nor shape.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from regraft.core.dtypes import Array
from regraft.core.errors import AGAIN, RegraftError, within
from regraft.core.source import Source
from regraft.core.tensor import Tensor, located
from regraft.core.weights import Weights
from regraft.formats.tf_checkpoint.slices import StoredSlice, assembled, decode_slice
from regraft.wire.proto_scanner import BYTES, Buffer, Field, fields, varint
from regraft.wire.sorted_table import SNAPPY_RATIO, SortedTable
from regraft.wire.tf_tensor import decode_values, dtype_of, full_shape


@dataclass
class _Variable:
    shape: tuple[int, ...]
    type: int
    slices: list[tuple[SortedTable, StoredSlice]] = field(default_factory=list)


def read_v1(files: Sequence[Path]) -> Source:
    variables: dict[str, _Variable] = {}
    for path in files:
        for name, listed in _listing(SortedTable(path)):
            variable = variables.setdefault(name, _Variable(listed.shape, listed.type))
            if (variable.shape, variable.type) != (listed.shape, listed.type):
                raise RegraftError(f"{path}: {name} has another shape or type in another shard")
            variable.slices += listed.slices
    tensors = {}
    for name, variable in sorted(variables.items()):
        with within(f"{files[0]}: {name}"):
            parts = [(where, _part(table, where, variable.type)) for table, where in variable.slices]
            tensors[name] = located(assembled(variable.shape, dtype_of(variable.type), parts), name)
    return Source("tf-checkpoint", tuple(files), Weights(tensors), facts={"version": "V1"})


def _listing(table: SortedTable) -> Iterator[tuple[str, _Variable]]:
    with table.find(b"") as value:
        meta = None if value is None else _child(value.buffer, value.start, value.end, 1)
        if value is None or meta is None:
            raise RegraftError(
                f"{table.path}: this table is not a V1 checkpoint",
                "if it is the index of a V2 checkpoint, its name must end in .index",
            )
        for entry in fields(value.buffer, meta.start, meta.end):
            if entry.number == 1:
                yield _variable(table, value.buffer, entry)


def _variable(table: SortedTable, buffer: Buffer, entry: Field) -> tuple[str, _Variable]:
    name, variable = b"", _Variable((), 0)
    parts = list(fields(buffer, entry.start, entry.end))
    for part in parts:
        if part.number == 1:
            name = buffer[part.start : part.end]
        elif part.number == 2:
            variable.shape = full_shape(buffer, part.start, part.end)
        elif part.number == 3:
            variable.type = varint(buffer, part.start)[0]
    variable.slices = [
        (table, decode_slice(buffer, p.start, p.end, name, variable.shape)) for p in parts if p.number == 4
    ]
    return name.decode(errors="backslashreplace"), variable


def _part(table: SortedTable, where: StoredSlice, number: int) -> Tensor:
    if math.prod(where.shape) > table.size * SNAPPY_RATIO:
        raise RegraftError("its shape claims more values than the file can hold", AGAIN)
    return Tensor(where.shape, dtype_of(number), stream=partial(_values, table, where, number))


def _values(table: SortedTable, where: StoredSlice, number: int) -> Iterator[Array]:
    with table.find(where.key) as value:
        saved = None if value is None else _child(value.buffer, value.start, value.end, 2)
        if value is None or saved is None:
            raise RegraftError(f"{table.path}: its values are missing", AGAIN)
        proto = _child(value.buffer, saved.start, saved.end, 3)
        parts = list(fields(value.buffer, proto.start, proto.end)) if proto else []
        tensor = decode_values(value.buffer, parts, number, where.shape, value.path, fill=False)
    yield from tensor.chunks()


def _child(buffer: Buffer, start: int, end: int, number: int) -> Field | None:
    return next((part for part in fields(buffer, start, end) if (part.number, part.kind) == (number, BYTES)), None)
