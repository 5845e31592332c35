"""LevelDB's sorted table, in which TensorFlow keeps a V2 checkpoint's index and the whole of a V1 checkpoint.

Blocks of records, each followed by a byte for its compression and a checksum; then a block that indexes them; then a
footer. A key is stored as the part that it does not share with the key before it.
"""

import bisect
import itertools
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import read_range
from regraft.wire.crc32c import checksum
from regraft.wire.proto_scanner import Buffer, encode_varint, mapped, varint
from regraft.wire.stored_tensors import InFile, read_all

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_PLAIN, _SNAPPY = 0, 1
SNAPPY_RATIO = 22  # Three bytes can stand for 64, and none for more.
_BLOCK_BYTES = 1 << 18
_LEFT_IN_FILE_FROM = 1 << 22


class ValueSpan(NamedTuple):
    """`buffer[start:end]`. With `path`, the buffer is a map of that file."""

    buffer: Buffer
    start: int
    end: int
    path: Path | None


def is_table(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < _FOOTER_BYTES:
        return False
    with path.open("rb") as file:
        file.seek(-len(MAGIC), 2)
        return file.read() == MAGIC


class SortedTable:
    """Opening reads the index block alone. Each block is checked when it is read."""

    def __init__(self, path: Path) -> None:
        if not is_table(path):
            raise RegraftError(f"{path}: the file is truncated or damaged: its footer is missing", AGAIN)
        self.path = path
        self.size = path.stat().st_size - _FOOTER_BYTES
        footer = self._read(self.size, _FOOTER_BYTES)
        index = self._block(*self._handle(footer, varint(footer, varint(footer, 0)[1])[1]))
        records = list(self._records(index, 0, len(index)))
        self._last_keys = [key for key, _, _ in records]
        self._handles = [self._handle(index, start) for _, start, _ in records]
        self._recent: tuple[int, bytes, dict[bytes, tuple[int, int]]] = (-1, b"", {})

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        for handle in self._handles:
            block = self._block(*handle)
            for key, start, end in self._records(block, 0, len(block)):
                yield key, block[start:end]

    @contextmanager
    def find(self, key: bytes) -> Iterator[ValueSpan | None]:
        """A large block that is not compressed stays in the file."""
        number = bisect.bisect_left(self._last_keys, key)
        if number == len(self._handles):
            yield None
            return
        offset, size = self._handles[number]
        if size >= _LEFT_IN_FILE_FROM and self._compression(offset, size) == _PLAIN:
            self._check(offset, size, read_range(self.path, offset, size + 1))
            with mapped(self.path) as buffer:
                records = self._records(buffer, offset, offset + size)
                yield next((ValueSpan(buffer, start, end, self.path) for k, start, end in records if k == key), None)
            return
        recent = self._recent
        if recent[0] != number:
            block = self._block(offset, size)
            recent = number, block, {k: (start, end) for k, start, end in self._records(block, 0, len(block))}
            if len(block) < _LEFT_IN_FILE_FROM:
                self._recent = recent
        yield ValueSpan(recent[1], *recent[2][key], None) if key in recent[2] else None

    def _read(self, offset: int, size: int) -> bytes:
        return read_all(InFile(self.path, offset, size))

    def _handle(self, buffer: bytes, at: int) -> tuple[int, int]:
        offset, at = varint(buffer, at)
        size, _ = varint(buffer, at)
        if offset + size + _TRAILER.size > self.size:
            raise self._damaged(offset, "lies beyond the end of the file")
        return offset, size

    def _compression(self, offset: int, size: int) -> int:
        return self._read(offset + size, 1)[0]

    def _check(self, offset: int, size: int, parts: Iterable[object]) -> None:
        if checksum(parts) != _TRAILER.unpack(self._read(offset + size, _TRAILER.size))[1]:
            raise self._damaged(offset, "fails its checksum (CRC-32C)")

    def _block(self, offset: int, size: int) -> bytes:
        data, compression = self._read(offset, size), self._compression(offset, size)
        self._check(offset, size, [data, bytes([compression])])
        if compression == _PLAIN:
            return data
        if compression != _SNAPPY or varint(data, 0)[0] > size * SNAPPY_RATIO:
            raise self._damaged(offset, "is not compressed with Snappy")
        import cramjam

        try:
            return bytes(cramjam.snappy.decompress_raw(data))
        except cramjam.DecompressionError:
            raise self._damaged(offset, "cannot be decompressed") from None

    def _records(self, buffer: Buffer, first: int, last: int) -> Iterator[tuple[bytes, int, int]]:
        """Each key, and where its value starts and ends. The list of restart points at the end is not needed."""
        stop = last - 4 - 4 * int.from_bytes(buffer[last - 4 : last], "little")
        at, key = first, b""
        while at < stop:
            shared, fresh, size = buffer[at : at + 3]
            if shared | fresh | size < 0x80:
                at += 3
            else:
                shared, at = varint(buffer, at)
                fresh, at = varint(buffer, at)
                size, at = varint(buffer, at)
            start = at + fresh
            if shared > len(key) or start + size > stop:
                break
            key, at = key[:shared] + buffer[at:start], start + size
            yield key, start, at
        if at != stop:
            raise RegraftError(f"{self.path}: a block of records is damaged", AGAIN)

    def _damaged(self, offset: int, how: str) -> RegraftError:
        return RegraftError(f"{self.path}: the block at byte {offset:,} {how}", f"the file is damaged: {AGAIN}")


def write_table(file: BinaryIO, records: Iterable[tuple[bytes, bytes]]) -> None:
    """`records` are in the order of their keys. Nothing is compressed, and no key is shortened."""
    index, block, filled = [], [], 0
    for key, value in records:
        block.append((key, value))
        filled += len(key) + len(value)
        if filled >= _BLOCK_BYTES:
            index.append((key, _write_block(file, block)))
            block, filled = [], 0
    if block:
        index.append((block[-1][0], _write_block(file, block)))
    handles = _write_block(file, []) + _write_block(file, index)
    file.write(handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)


def _write_block(file: BinaryIO, records: list[tuple[bytes, bytes]]) -> bytes:
    """Returns its handle. Every record is a restart point."""
    encoded = [b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value for key, value in records]
    restarts = list(itertools.accumulate(map(len, encoded[:-1]), initial=0))
    block = b"".join(encoded) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = encode_varint(file.tell()) + encode_varint(len(block))
    file.write(block + _TRAILER.pack(_PLAIN, checksum([block, bytes([_PLAIN])])))
    return handle
