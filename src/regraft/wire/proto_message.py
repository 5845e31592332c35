"""A protocol buffer message whose payloads stay where they are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from regraft.wire.proto_scanner import BYTES, VARINT, Buffer, Field, fields, varint

_ABSENT = Field(0, BYTES, 0, 0, 0)


class Message:
    """Fields are asked for by number. As in protobuf, the last of several counts, and a missing one is empty."""

    def __init__(self, buffer: Buffer, whole: Field | None = None) -> None:
        self.buffer, self.whole = buffer, whole or Field(0, BYTES, 0, 0, len(buffer))
        self.fields = list(fields(buffer, self.whole.start, self.whole.end))
        self.by_number: defaultdict[int, list[Field]] = defaultdict(list)
        for field in self.fields:
            self.by_number[field.number].append(field)

    def parts(self, number: int, kind: int = BYTES) -> list[Field]:
        return [field for field in self.by_number[number] if field.kind == kind]

    def messages(self, number: int) -> Iterator["Message"]:
        return (Message(self.buffer, field) for field in self.parts(number))

    def message(self, number: int) -> "Message":
        return Message(self.buffer, (self.parts(number) or [_ABSENT])[-1])

    def payload(self, number: int) -> bytes:
        field = (self.parts(number) or [_ABSENT])[-1]
        return self.buffer[field.start : field.end]

    def text(self, number: int) -> str:
        return text_of(self.payload(number))

    def texts(self, number: int) -> list[str]:
        return [text_of(self.buffer[field.start : field.end]) for field in self.parts(number)]

    def integer(self, number: int, default: int = 0) -> int:
        found = self.parts(number, VARINT)
        return varint(self.buffer, found[-1].start)[0] if found else default

    def integers(self, number: int) -> list[int]:
        """A repeated integer, packed or not, without its sign."""
        return [value for field in self.by_number[number] for value in varints(self.buffer, field)]

    def entries(self, number: int) -> dict[str, str]:
        """A map from text to text."""
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}

    def with_replaced(self, replacements: Mapping[Field, bytes]) -> bytes:
        """Its bytes, with others in place of some whole fields."""
        return b"".join(replacements[f] if f in replacements else self.buffer[f.head : f.end] for f in self.fields)


def varints(buffer: Buffer, field: Field) -> Iterator[int]:
    at = field.start
    while at < field.end:
        number, at = varint(buffer, at)
        yield number


def text_of(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
