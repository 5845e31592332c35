"""Read V2 checkpoints.

`PREFIX.index` maps each name to a type, a shape, a checksum and a byte range in one of the `PREFIX.data-*` shards.
Opening reads the index alone, and checks that each range is there. A checkpoint may have 100,000 tensors, so the work
for each one is kept small.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from regraft.core.dtypes import STRING, Array, DType
from regraft.core.errors import AGAIN, RegraftError, some, within
from regraft.core.source import Source
from regraft.core.tensor import Tensor, read_range
from regraft.core.weights import Weights
from regraft.formats.tf_checkpoint.extras import FORMAT, Objects, Opaque
from regraft.formats.tf_checkpoint.objects import is_bookkeeping
from regraft.formats.tf_checkpoint.slices import decode_slice
from regraft.formats.tf_checkpoint.strings import decode_strings
from regraft.wire.crc32c import extend, masked
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import BYTES, FIXED32, VARINT, varint
from regraft.wire.shards import check_part
from regraft.wire.sliced_tensors import Slice, assembled
from regraft.wire.sorted_table import SortedTable
from regraft.wire.stored_tensors import InFile, read_all
from regraft.wire.tf_tensor import dtype_of, full_shape, known_dtype, type_name

# The keys of BundleEntryProto's fields, and then of BundleHeaderProto's.
TYPE, SHAPE, SHARD, OFFSET, SIZE, CHECKSUM, SLICE = 0x08, 0x12, 0x18, 0x20, 0x28, 0x35, 0x3A
SHARD_COUNT, BIG_ENDIAN, VERSION = 0x08, 0x10, 0x1A

_WINDOW_BYTES = 1 << 16


def read_v2(prefix: Path) -> Source:
    index = Path(f"{prefix}.index")
    check_part(index, "it holds the names, types and shapes of the checkpoint's tensors")
    bundle = _Bundle(prefix, dict(SortedTable(index)))
    tensors, opaque, kinds = {}, {}, []
    for key, record in bundle.records.items():
        if key[:1] in b"\0":  # The header, or a slice.
            continue
        name = key.decode(errors="backslashreplace")
        entry = _decode(record)
        if known_dtype(entry.get(TYPE, 0)) is None:
            opaque[name] = bundle.opaque(entry, name)
            kinds.append(f"{name} ({type_name(entry.get(TYPE, 0))})")
        else:
            tensors[name] = bundle.sliced(key, entry, name) if SLICE in entry else bundle.tensor(entry, name)
    bookkeeping = {name: tensor for name, tensor in tensors.items() if is_bookkeeping(name)}
    return Source(
        FORMAT,
        (index, *(shard.path for _, shard in sorted(bundle.shards.items()))),
        Weights(tensors, bookkeeping=bookkeeping, extras=[Objects(bookkeeping, opaque)]),
        facts={"version": "V2"},
        notes=(f"besides tensors, it holds these entries: {', '.join(some(kinds, 5))}",) if opaque else (),
    )


class _Shard:
    def __init__(self, path: Path, swapped: bool) -> None:
        self.path, self.swapped, self.size = path, swapped, path.stat().st_size
        self._window = 0, b""

    def small(self, name: str, offset: int, size: int, crc: int, dtype: DType) -> tuple[Array, ...]:
        """Small tensors lie side by side, so one read serves many."""
        start, window = self._window
        if not start <= offset <= start + len(window) - size:
            with self.path.open("rb", buffering=0) as file:
                start = file.seek(offset)
                window = file.read(_WINDOW_BYTES)
            self._window = start, window
        data = window[offset - start : offset - start + size]
        if masked(extend(0, data)) != crc:
            raise self._damaged(name)
        values = np.frombuffer(data, dtype)
        return (values.byteswap() if self.swapped else values,) if size else ()

    def large(self, name: str, offset: int, size: int, crc: int, dtype: DType) -> Iterator[Array]:
        running = 0
        for chunk in read_range(self.path, offset, size):
            running, size = extend(running, chunk), size - chunk.size
            if size == 0 and masked(running) != crc:
                raise self._damaged(name)
            yield chunk.view(dtype).byteswap() if self.swapped else chunk.view(dtype)

    def strings(self, name: str, offset: int, size: int, crc: int, count: int) -> list[Array]:
        strings = decode_strings(read_all(InFile(self.path, offset, size)), count, crc)
        if strings is None:
            raise self._damaged(name)
        return [np.array(strings, STRING)] if count else []

    def _damaged(self, name: str) -> RegraftError:
        return RegraftError(
            f"{self.path}: {name} fails its checksum (CRC-32C)",
            f"the file is damaged, or belongs to another checkpoint: {AGAIN}",
        )


class _Bundle:
    def __init__(self, prefix: Path, records: dict[bytes, bytes]) -> None:
        self.prefix, self.records = prefix, records
        self.shards: dict[int, _Shard] = {}
        self._header = _decode(records.get(b"", b""))
        if SHARD_COUNT not in self._header:
            raise RegraftError(f"{prefix}.index: this is not the index of a checkpoint: it has no header")

    def tensor(self, entry: dict[int, Any], name: str) -> Tensor:
        shape, count, dtype = self._layout(entry, name)
        offset, size, crc = entry.get(OFFSET, 0), entry.get(SIZE, 0), entry.get(CHECKSUM, 0)
        shard = self.shards.get(entry.get(SHARD, 0)) or self._open(entry.get(SHARD, 0), name)
        if offset + size > shard.size:
            raise RegraftError(
                f"{shard.path}: the file has {shard.size:,} bytes, and {name} ends at {offset + size:,}",
                f"it is truncated: {AGAIN}",
            )
        if dtype is STRING and count < size:
            return Tensor(shape, dtype, None, partial(shard.strings, name, offset, size, crc, count))
        if size != count * dtype.itemsize or dtype is STRING:
            raise self._damaged(name, f"{count:,} values cannot take {size:,} bytes")
        read = shard.small if size <= _WINDOW_BYTES // 4 else shard.large
        return Tensor(shape, dtype, None, partial(read, name, offset, size, crc, dtype))

    def opaque(self, entry: dict[int, Any], name: str) -> Opaque:
        shard = self.shards.get(entry.get(SHARD, 0)) or self._open(entry.get(SHARD, 0), name)
        data = InFile(shard.path, entry.get(OFFSET, 0), entry.get(SIZE, 0))
        if data.start + data.size > shard.size:
            raise RegraftError(f"{shard.path}: the file ends before {name} does", f"it is truncated: {AGAIN}")
        return Opaque(entry.get(TYPE, 0), entry.get(SHAPE, b""), entry.get(CHECKSUM, 0), data)

    def sliced(self, key: bytes, entry: dict[int, Any], name: str) -> Tensor:
        shape, _, dtype = self._layout(entry, name)
        parts = []
        for part in Message(self.records[key]).messages(SLICE >> 3):
            with within(f"{self.prefix}.index: {name}"):
                where = decode_slice(part, key, shape)
            if where.key in self.records:
                values = self.tensor(_decode(self.records[where.key]), name)
                if (values.shape, values.dtype) != (where.shape, dtype):
                    raise self._damaged(name, "a slice has another shape or type than is listed")
                parts.append(Slice(where.start, values))
        with within(f"{self.prefix}.index: {name}"):
            return assembled(shape, dtype, parts)

    def _layout(self, entry: dict[int, Any], name: str) -> tuple[tuple[int, ...], int, DType]:
        try:
            return _layout(entry.get(SHAPE, b""), entry.get(TYPE, 0))
        except RegraftError as error:
            raise self._damaged(name, error.args[0]) from None

    def _open(self, number: int, name: str) -> _Shard:
        path = Path(f"{self.prefix}.data-{number:05}-of-{self._header[SHARD_COUNT]:05}")
        check_part(path, f"{self.prefix.name}.index says that it holds {name}")
        self.shards[number] = _Shard(path, bool(self._header.get(BIG_ENDIAN)))
        return self.shards[number]

    def _damaged(self, name: str, how: str) -> RegraftError:
        return RegraftError(f"{self.prefix}.index: {name}: {how}", f"the index is damaged: {AGAIN}")


@lru_cache(maxsize=1024)
def _layout(encoded: bytes, number: int) -> tuple[tuple[int, ...], int, DType]:
    shape = full_shape(encoded)
    return shape, math.prod(shape), dtype_of(number)


def _decode(record: bytes) -> dict[int, Any]:
    """The last value under each key. This is `fields` cut down for small messages, at a third of the cost."""
    entry: dict[int, Any] = {}
    at, end = 0, len(record)
    while at < end - 1:
        key, value = record[at], record[at + 1]
        kind = key & 7
        if kind == FIXED32:
            entry[key], at = int.from_bytes(record[at + 1 : at + 5], "little"), at + 5
            continue
        value, at = (value, at + 2) if value < 0x80 else varint(record, at + 1)
        if kind == VARINT:
            entry[key] = value
        elif kind == BYTES:
            entry[key], at = record[at : at + value], at + value
        else:
            break
    if at != end:
        raise RegraftError("a record of the index is damaged", AGAIN)
    return entry
