"""FlatBuffers with no generated code: a reader that checks every offset, and a writer that streams.

The `flatbuffers` package does neither: it trusts offsets, and builds a file in memory from its end. Offsets only have
to point forwards, so here the tables come first and the big payloads follow them, a chunk at a time.
"""

import mmap
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regraft.core.errors import RegraftError

LARGEST = 2**31 - 9  # offsets are signed 32-bit numbers, and Java's arrays are a little shorter still


class Malformed(RegraftError):
    """The bytes are not the tables that they should be."""


class Buffer:
    """Many offsets may point at one long vector, so all that is decoded is held to a multiple of the file's size."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data, self._allowance = data, 16 * len(data)

    def root(self) -> "Table":
        return Table(self, self.follow(0))

    def check(self, at: int, size: int) -> None:
        if at < 0 or at + size > len(self._data):
            raise Malformed(f"an offset points to byte {at + size:,} of {len(self._data):,}")

    def numbers(self, code: str, at: int, count: int = 1) -> tuple[Any, ...]:
        size = count * struct.calcsize("<" + code)
        self.check(at, size)
        self._allowance -= size
        if self._allowance < 0:
            raise Malformed("its tables overlap")
        return struct.unpack_from(f"<{count}{code}", self._data, at)

    def follow(self, at: int) -> int:
        return at + int(self.numbers("I", at)[0])

    def span(self, at: int) -> tuple[int, int]:
        """Where a vector's elements start, and how many there are."""
        return at + 4, self.numbers("I", at)[0]

    def text(self, at: int) -> str:
        try:
            return bytes(self.numbers("s", *self.span(at))[0]).decode()
        except UnicodeDecodeError:
            raise Malformed(f"the name at byte {at:,} is not text") from None


class Table:
    """Fields are asked for by slot, and numbers by their `struct` code. What is absent is 0, empty or None."""

    def __init__(self, buffer: Buffer, at: int) -> None:
        self._buffer, self._at = buffer, at
        vtable = at - buffer.numbers("i", at)[0]
        length, size = buffer.numbers("H", vtable, 2)
        if length < 4 or length % 2 or size < 4:
            raise Malformed(f"there is no table at byte {at:,}")
        self._fields = buffer.numbers("H", vtable + 4, length // 2 - 2)
        if max(self._fields, default=0) >= size:
            raise Malformed(f"a field lies outside the table at byte {at:,}")

    @property
    def slots(self) -> int:
        return len(self._fields)

    def has(self, slot: int) -> bool:
        return slot < len(self._fields) and self._fields[slot] != 0

    def number(self, slot: int, code: str) -> int:
        return int(self.scalar(slot, code))

    def scalar(self, slot: int, code: str) -> float:
        value: float = self._buffer.numbers(code, self._at + self._fields[slot])[0] if self.has(slot) else 0
        return value

    def text(self, slot: int) -> str:
        return self._buffer.text(self._target(slot)) if self.has(slot) else ""

    def table(self, slot: int) -> "Table | None":
        return Table(self._buffer, self._target(slot)) if self.has(slot) else None

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        return self._buffer.numbers(code, *self._span(slot))

    def payload(self, slot: int, itemsize: int = 1) -> tuple[int, int]:
        """The offset of a vector, and its size in bytes. It is not read."""
        start, count = self._span(slot)
        self._buffer.check(start, count * itemsize)
        return start, count * itemsize

    def texts(self, slot: int) -> tuple[str, ...]:
        return tuple(map(self._buffer.text, self._targets(slot)))

    def tables(self, slot: int) -> Iterator["Table"]:
        return (Table(self._buffer, at) for at in self._targets(slot))

    def _target(self, slot: int) -> int:
        return self._buffer.follow(self._at + self._fields[slot])

    def _span(self, slot: int) -> tuple[int, int]:
        return self._buffer.span(self._target(slot)) if self.has(slot) else (0, 0)

    def _targets(self, slot: int) -> Iterator[int]:
        start, count = self._span(slot)
        self._buffer.check(start, 4 * count)
        return map(self._buffer.follow, range(start, start + 4 * count, 4))


@dataclass(frozen=True)
class Number:
    code: str
    value: int


@dataclass(frozen=True)
class Numbers:
    code: str
    values: Sequence[Any]


@dataclass(frozen=True)
class Payload:
    """A vector of `size` bytes, which are asked for only when they are written."""

    size: int
    chunks: Callable[[], Iterable[bytes | memoryview]]


Fields = Mapping[int, Any]  # slot -> Number, Numbers, Payload, str, Fields, a list of str or of Fields, or None


class FileLayout:
    """Where everything in a file goes. Its `size` is known before a payload is read."""

    def __init__(self, root: Fields) -> None:
        self._head = bytearray(4)
        self._pending: deque[tuple[int, Any]] = deque([(0, root)])
        self._vtables: dict[bytes, int] = {}
        self._payloads: list[tuple[int, Payload]] = []
        while self._pending:
            pointer, item = self._pending.popleft()
            if isinstance(item, Payload):
                self._payloads.append((pointer, item))
            else:
                struct.pack_into("<I", self._head, pointer, self._place(item) - pointer)
        self._align(8, ahead=4)
        self.size = len(self._head) + sum(_room(payload) for _, payload in self._payloads)

    def chunks(self) -> Iterator[bytes | bytearray | memoryview]:
        at = len(self._head)
        for pointer, payload in self._payloads:
            struct.pack_into("<I", self._head, pointer, at - pointer)
            at += _room(payload)
        yield self._head
        for _, payload in self._payloads:
            yield struct.pack("<I", payload.size)
            yield from payload.chunks()
            yield bytes(_room(payload) - 4 - payload.size)

    def _align(self, width: int, ahead: int = 0) -> int:
        self._head += bytes(-(len(self._head) + ahead) % width)
        return len(self._head)

    def _place(self, item: Any) -> int:
        if isinstance(item, Mapping):
            return self._table({slot: value for slot, value in item.items() if value is not None})
        at = self._align(8, ahead=4) if isinstance(item, Numbers) else self._align(4)
        if isinstance(item, str):
            self._head += struct.pack("<I", len(text := item.encode())) + text + b"\0"
        elif isinstance(item, Numbers):
            self._head += struct.pack(f"<I{len(item.values)}{item.code}", len(item.values), *item.values)
        else:
            self._head += struct.pack("<I", len(item)) + bytes(4 * len(item))
            self._pending.extend((at + 4 + 4 * i, element) for i, element in enumerate(item))
        return at

    def _table(self, fields: Fields) -> int:
        packed = {
            slot: struct.pack("<" + value.code, value.value) if isinstance(value, Number) else bytes(4)
            for slot, value in fields.items()
        }
        offsets, body = [0] * (max(fields) + 1), b""
        for slot in sorted(packed, key=lambda slot: -len(packed[slot])):  # widest first, so that each is aligned
            offsets[slot] = 4 + len(body)
            body += packed[slot]
        vtable = struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), 4 + len(body), *offsets)
        if vtable not in self._vtables:
            self._vtables[vtable] = self._align(2)
            self._head += vtable
        at = self._align(8, ahead=4)
        self._head += struct.pack("<i", at - self._vtables[vtable]) + body
        self._pending.extend((at + offsets[slot], x) for slot, x in fields.items() if not isinstance(x, Number))
        return at


def _room(payload: Payload) -> int:
    return -(-(4 + payload.size) // 8) * 8
