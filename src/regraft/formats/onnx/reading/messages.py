"""A message of an ONNX file, whose payloads stay where they are."""

from regraft.wire.proto_scanner import BYTES, VARINT, Buffer, Field, fields, varint

_ABSENT = Field(0, BYTES, 0, 0, 0)


class Message:
    """Fields are asked for by number. As in protobuf, the last of several counts, and a missing one is empty."""

    def __init__(self, buffer: Buffer, whole: Field) -> None:
        self.buffer, self.whole = buffer, whole
        self.fields = list(fields(buffer, whole.start, whole.end))

    def parts(self, number: int, kind: int = BYTES) -> list[Field]:
        return [field for field in self.fields if field.number == number and field.kind == kind]

    def children(self, number: int) -> list["Message"]:
        return [Message(self.buffer, field) for field in self.parts(number)]

    def child(self, number: int) -> "Message":
        return Message(self.buffer, self._last(number))

    def payload(self, number: int) -> bytes:
        field = self._last(number)
        return self.buffer[field.start : field.end]

    def text(self, number: int) -> str:
        return text_of(self.payload(number))

    def number(self, number: int) -> int:
        found = self.parts(number, VARINT)
        return varint(self.buffer, found[-1].start)[0] if found else 0

    def numbers(self, number: int) -> list[int]:
        """A repeated integer, packed or not, without its sign."""
        found = []
        for field in self.fields:
            at = field.start
            while field.number == number and at < field.end:
                value, at = varint(self.buffer, at)
                found.append(value)
        return found

    def entries(self, number: int) -> dict[str, str]:
        """A list of keys and values."""
        return {entry.text(1): entry.text(2) for entry in self.children(number)}

    def with_replaced(self, replacements: dict[Field, bytes]) -> bytes:
        """Its bytes, with others in place of some whole fields."""
        return b"".join(replacements[f] if f in replacements else self.buffer[f.head : f.end] for f in self.fields)

    def _last(self, number: int) -> Field:
        return (self.parts(number) or [_ABSENT])[-1]


def text_of(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
