"""Where each slice of a variable lies in it, and the binary key under which that slice is stored."""

from collections.abc import Sequence
from dataclasses import dataclass

from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.wire.proto_message import Message

_WHOLE_AXIS = -1


@dataclass(frozen=True)
class StoredSlice:
    key: bytes
    start: tuple[int, ...]
    shape: tuple[int, ...]


def decode_slice(message: Message, name: bytes, whole: tuple[int, ...]) -> StoredSlice:
    """A `TensorSliceProto` of the variable `name`, whose shape is `whole`."""
    extents = [(axis.integer(1), axis.integer(2, default=_WHOLE_AXIS)) for axis in message.messages(1)]
    starts = tuple(first for first, _ in extents)
    shape = tuple(size if length == _WHOLE_AXIS else length for (_, length), size in zip(extents, whole, strict=False))
    if len(extents) != len(whole) or any(sum(ends) > size for *ends, size in zip(starts, shape, whole, strict=True)):
        raise RegraftError(f"a slice lies outside its shape {shape_text(whole)}")
    return StoredSlice(_key(name, extents), starts, shape)


def _key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """TensorFlow's ordered code for: zero, the name, the rank, and each axis's start and length."""
    escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\x01" + rank + b"".join(_ordered(number) for extent in extents for number in extent)


def _ordered(number: int) -> bytes:
    """Two's complement in n bytes, big-endian, with the first n bits flipped."""
    length = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * length) ^ ((1 << length) - 1) << 7 * length).to_bytes(length, "big")
