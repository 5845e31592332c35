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
from regraft.formats.tf_checkpoint.extras import FORMAT
from regraft.formats.tf_checkpoint.slices import StoredSlice, decode_slice
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import BYTES, Field
from regraft.wire.sliced_tensors import Slice, assembled
from regraft.wire.sorted_table import SNAPPY_RATIO, SortedTable, ValueSpan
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
            parts = [Slice(where.start, _part(table, where, variable.type)) for table, where in variable.slices]
            tensors[name] = located(assembled(variable.shape, dtype_of(variable.type), parts), name)
    return Source(FORMAT, tuple(files), Weights(tensors), facts={"version": "V1"})


def _listing(table: SortedTable) -> Iterator[tuple[str, _Variable]]:
    with table.find(b"") as value:
        if value is None or not (record := _message(value)).parts(1):
            raise RegraftError(
                f"{table.path}: this table is not a V1 checkpoint",
                "if it is the index of a V2 checkpoint, its name must end in .index",
            )
        for entry in record.message(1).messages(1):
            shape = full_shape(entry.payload(2))
            slices = [(table, decode_slice(part, entry.payload(1), shape)) for part in entry.messages(4)]
            yield entry.text(1), _Variable(shape, entry.integer(3), slices)


def _part(table: SortedTable, where: StoredSlice, number: int) -> Tensor:
    if math.prod(where.shape) > table.size * SNAPPY_RATIO:
        raise RegraftError("its shape claims more values than the file can hold", AGAIN)
    return Tensor(where.shape, dtype_of(number), stream=partial(_values, table, where, number))


def _values(table: SortedTable, where: StoredSlice, number: int) -> Iterator[Array]:
    with table.find(where.key) as value:
        if value is None or not (record := _message(value)).parts(2):
            raise RegraftError(f"{table.path}: its values are missing", AGAIN)
        proto = record.message(2).message(3)
        tensor = decode_values(value.buffer, proto.fields, number, where.shape, value.path, fill=False)
    yield from tensor.chunks()


def _message(value: ValueSpan) -> Message:
    return Message(value.buffer, Field(0, BYTES, value.start, value.start, value.end))
