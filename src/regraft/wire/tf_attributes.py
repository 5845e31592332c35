"""The attributes of a TensorFlow NodeDef, as plain values. TFLite's Flex ops hold such nodes too."""

import struct
from dataclasses import dataclass
from pathlib import Path

from regraft.wire import tf_tensor
from regraft.wire.proto_message import Message, text_of, varints
from regraft.wire.proto_scanner import BYTES, Buffer, Field, fields, varint

_LIST, _STRING, _INT, _FLOAT, _BOOL, _TYPE, _SHAPE, _TENSOR, _PLACEHOLDER, _FUNCTION = range(1, 11)
_REMEMBERED_BYTES = 256  # most attributes are short and repeat, so each spelling is decoded once


@dataclass(frozen=True)
class CallersAttribute:
    """In a function's body, this stands for the attribute of that name on the node that calls the function."""

    name: str


class AttributeDecoder:
    """`path` is the file that the nodes' buffer maps, if it does. Large constants then stay there."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._seen: dict[bytes, tuple[str, object]] = {}

    def of(self, node: Message) -> dict[str, object]:
        return dict(self._attribute(node.buffer, part) for part in node.parts(5))

    def _attribute(self, buffer: Buffer, part: Field) -> tuple[str, object]:
        spelling = buffer[part.start : part.end] if part.end - part.start < _REMEMBERED_BYTES else b""
        if spelling and spelling in self._seen:
            return self._seen[spelling]
        entry = Message(buffer, part)
        given = [value for outer in entry.parts(2) for value in fields(buffer, outer.start, outer.end)]
        self._seen[spelling] = entry.text(1), self._value(buffer, given[-1]) if given else []
        return self._seen[spelling]

    def _value(self, buffer: Buffer, part: Field) -> object:
        if part.number == _LIST:
            return [value for item in fields(buffer, part.start, part.end) for value in self._listed(buffer, item)]
        if part.number == _FUNCTION:
            return Message(buffer, part).text(1)
        if part.number == _PLACEHOLDER:
            return CallersAttribute(_text(buffer, part))
        return next(iter(self._listed(buffer, part)), None)

    def _listed(self, buffer: Buffer, part: Field) -> list[object]:
        """The values in one field, which may be packed."""
        if part.number == _STRING:
            return [_text(buffer, part)]
        if part.number == _FLOAT:
            return list(struct.unpack_from(f"<{(part.end - part.start) // 4}f", buffer, part.start))
        if part.number in (_INT, _BOOL, _TYPE):
            convert = {_INT: _signed, _BOOL: bool, _TYPE: _type}[part.number]
            return [convert(number) for number in varints(buffer, part)]
        if part.kind != BYTES:
            return []
        if part.number == _SHAPE:
            return [tf_tensor.decode_shape(buffer, part.start, part.end)]
        if part.number != _TENSOR:  # in a list, field 9 holds functions
            return [Message(buffer, part).text(1)]
        kind = next((varint(buffer, f.start)[0] for f in fields(buffer, part.start, part.end) if f.number == 1), 0)
        if tf_tensor.known_dtype(kind) is None:
            return [tf_tensor.type_name(kind)]
        return [tf_tensor.decode_tensor(buffer, part.start, part.end, self.path)]


def _text(buffer: Buffer, part: Field) -> str:
    return text_of(buffer[part.start : part.end])


def _signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


def _type(number: int) -> object:
    dtype = tf_tensor.known_dtype(number)
    return tf_tensor.type_name(number) if dtype is None else dtype
