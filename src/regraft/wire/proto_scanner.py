"""Walk a protocol buffer's fields without copying them.

protobuf's own parser copies every payload. This one gives positions, so that weights can stay in the file.
"""

import itertools
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from regraft.core.errors import AGAIN, RegraftError

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

Buffer = bytes | mmap.mmap


class Field(NamedTuple):
    """The payload is `buffer[start:end]`, and the whole field, with its key, `buffer[head:end]`."""

    number: int
    kind: int
    head: int
    start: int
    end: int


@contextmanager
def mapped(path: Path) -> Iterator[Buffer]:
    """Only the pages that are touched become resident. The file must not be empty."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
        yield buffer


def varint(buffer: Buffer, at: int) -> tuple[int, int]:
    """An unsigned number, and the position after it."""
    value = 0
    try:
        for shift in range(0, 70, 7):
            byte = buffer[at]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at
    except IndexError:
        raise _truncated() from None
    raise _damaged(at)


def split_strings(data: bytes, count: int, gap: int = 0) -> tuple[list[bytes], int]:
    """TensorFlow's strings, and where they end: all their lengths as varints, `gap` other bytes, then the strings."""
    at, lengths = 0, []
    for _ in range(count):
        length, at = varint(data, at)
        lengths.append(length)
    ends = list(itertools.accumulate(lengths, initial=at + gap))
    return [data[start:end] for start, end in itertools.pairwise(ends)], ends[-1]


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def field_head(number: int, size: int) -> bytes:
    """What comes before a payload of `size` bytes."""
    return encode_varint(number << 3 | BYTES) + encode_varint(size)


def encode_field(number: int, payload: bytes) -> bytes:
    return field_head(number, len(payload)) + payload


def fields(buffer: Buffer, start: int = 0, end: int | None = None) -> Iterator[Field]:
    """The fields of the message in `buffer[start:end]`."""
    at, end = start, len(buffer) if end is None else end
    while at < end:
        head = at
        key, at = varint(buffer, at)
        kind = key & 7
        if key < 8 or kind not in (VARINT, FIXED64, BYTES, FIXED32):
            raise _damaged(head)
        if kind == BYTES:
            size, at = varint(buffer, at)
            stop = at + size
        elif kind == VARINT:
            stop = varint(buffer, at)[1]
        else:
            stop = at + (8 if kind == FIXED64 else 4)
        if stop > end:
            raise _truncated() if end == len(buffer) else _damaged(head)
        yield Field(key >> 3, kind, head, at, stop)
        at = stop


def _truncated() -> RegraftError:
    return RegraftError("the file is truncated: it ends in the middle of a field", AGAIN)


def _damaged(at: int) -> RegraftError:
    return RegraftError(f"the file is damaged near byte {at:,}", AGAIN)
