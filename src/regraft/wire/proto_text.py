"""Protocol buffers in their text form, read into plain fields with no schema, or into a message.

protobuf's own parser needs a schema, and skips unknown fields either everywhere or nowhere. All of the syntax is read
here: lists, `<>` for braces, `,` and `;` between fields, and adjacent strings. A byte that is not UTF-8 reads as its
escape, as it does in a binary file.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf import text_encoding
from google.protobuf.descriptor import FieldDescriptor

from regraft.core.errors import RegraftError
from regraft.wire.proto_message import text_of

Fields = dict[str, list[Any]]  # each field's values: nested Fields, Words, and quoted strings
MaySkip = Callable[[str, str], bool]  # from the names of a message and of a field that its schema lacks

MAX_DEPTH = 100
BOOLEANS = {"true": True, "True": True, "t": True, "1": True, "false": False, "False": False, "f": False, "0": False}

_TOKEN = re.compile(r"""(?:\s+|\#[^\r\n]*)*+("(?:[^"\\\n]+|\\.)*+"|'(?:[^'\\\n]+|\\.)*+'|[\w.+-]+|\S|\Z)""")
_TYPE_NAME = re.compile(r"[\w./]+")
_CLOSERS = {"{": "}", "<": ">"}
_END = ""


class Word(str):
    """A value written without quotes: a number, a truth value or an enum's name."""


def parse(data: bytes) -> Fields:
    return _Parser(data).fields(_END, 0)


def parse_into(message: Any, data: bytes, may_skip: MaySkip) -> None:
    _Parser(data).fill(message, may_skip, _END, 0)


def integer(word: str) -> int:
    return int(word, 8 if re.fullmatch(r"-?0\d+", word) else 0)


def real(word: str) -> float:
    return float(re.sub(r"(?<=[\d.])[fF]$", "", word))


def number_for(field: FieldDescriptor, word: str) -> float:
    """The value of a field that is a number, a truth value or an enum. Raises KeyError or ValueError."""
    if enum := field.enum_type:
        return int((enum.values_by_name.get(word) or enum.values_by_number[integer(word)]).number)
    if field.type == field.TYPE_BOOL:
        return BOOLEANS[word]
    return real(word) if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else integer(word)


def is_repeated(field: FieldDescriptor) -> bool:
    """Old releases of protobuf have only `label`, and new ones only `is_repeated`."""
    return bool(field.default_value == [])


class _Parser:
    def __init__(self, data: bytes) -> None:
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise RegraftError("the text is UTF-16", "save it as UTF-8")
        self._text = data.decode("utf-8-sig", errors="backslashreplace")
        self._tokens = _TOKEN.finditer(self._text)
        self._token, self._at = _END, 0
        self._take()

    def fields(self, closer: str, depth: int) -> Fields:
        fields: Fields = {}
        for name in self._names(closer, depth):
            fields.setdefault(name, []).append(self._plain_value(depth))
        return fields

    def fill(self, message: Any, may_skip: MaySkip, closer: str, depth: int) -> None:
        declared = message.DESCRIPTOR.fields_by_name
        for name in self._names(closer, depth):
            if (field := declared.get(name)) is None:
                if not may_skip(message.DESCRIPTOR.name, name):
                    raise self._error(f"{message.DESCRIPTOR.name} has no field {name}")
                self._plain_value(depth)
            elif not (repeated := is_repeated(field)) and message.HasField(name):
                raise self._error(f"{name} is given twice")
            elif self._token not in _CLOSERS:
                self._set(message, field, repeated)
            elif field.message_type:
                inner = getattr(message, name).add() if repeated else getattr(message, name)
                inner.SetInParent()
                self.fill(inner, may_skip, _CLOSERS[self._take()], depth + 1)
            else:
                raise self._error(f"{name} cannot be a block")

    def _set(self, message: Any, field: FieldDescriptor, repeated: bool) -> None:
        token, at, given = self._token, self._at, self._scalar()
        try:
            if field.message_type or isinstance(given, bytes) != (field.type in (field.TYPE_STRING, field.TYPE_BYTES)):
                raise ValueError
            value: object
            if isinstance(given, bytes):
                value = given if field.type == field.TYPE_BYTES else text_of(given)
            else:
                value = number_for(field, given)
            if repeated:
                getattr(message, field.name).append(value)
            else:
                setattr(message, field.name, value)
        except (KeyError, ValueError, OverflowError):
            self._at = at
            raise self._error(f"{field.name} cannot be {token[:40]}") from None

    def _names(self, closer: str, depth: int) -> Iterator[str]:
        """A field's name once for each of its values. The caller must then read that value."""
        if depth > MAX_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_DEPTH} deep")
        while not self._accept(closer):
            name = self._name(closer)
            if not self._accept(":") and self._token not in (*_CLOSERS, "["):
                raise self._expected(": or {")
            if not self._accept("["):
                yield name
            elif not self._accept("]"):
                yield name
                while not self._accept("]"):
                    if not self._accept(","):
                        raise self._expected(", or ]")
                    yield name
            if self._token in (",", ";"):
                self._take()

    def _name(self, closer: str) -> str:
        """A field that the writer did not know has its number for a name, and an Any has its type in brackets."""
        if self._token.isidentifier() or self._token.isdigit():
            return self._take()
        if not self._accept("["):
            raise self._expected(f"a field's name or {closer}" if closer else "a field's name")
        parts = []
        while not self._accept("]"):
            if not _TYPE_NAME.fullmatch(self._token):
                raise self._expected("a type's name or ]")
            parts.append(self._take())
        return f"[{''.join(parts)}]"

    def _plain_value(self, depth: int) -> Fields | str:
        if self._token in _CLOSERS:
            return self.fields(_CLOSERS[self._take()], depth + 1)
        value = self._scalar()
        return text_of(value) if isinstance(value, bytes) else value

    def _scalar(self) -> Word | bytes:
        strings = []
        while len(self._token) > 1 and self._token[0] in "\"'":
            inside = self._token[1:-1]
            try:
                strings.append(text_encoding.CUnescape(inside) if "\\" in inside else inside.encode())
            except UnicodeError:
                raise self._error(f"{self._token[:60]} has a bad escape: write a backslash as \\\\") from None
            self._take()
        if strings:
            return b"".join(strings)
        sign = "-" if self._accept("-") else ""
        if not re.match(r"[\w.+-]", self._token):
            raise self._expected("a value")
        return Word(sign + self._take())

    def _take(self) -> str:
        taken = self._token
        if match := next(self._tokens, None):
            self._token, self._at = match[1], match.start(1)
        return taken

    def _accept(self, token: str) -> bool:
        found = self._token == token
        if found:
            self._take()
        return found

    def _expected(self, wanted: str) -> RegraftError:
        if self._token == _END:
            return self._error(f"the file ends where {wanted} should come: it is truncated, or a brace is missing")
        return self._error(f"expected {wanted}, found {self._token[:40]}")

    def _error(self, message: str) -> RegraftError:
        line = self._text.count("\n", 0, self._at) + 1
        return RegraftError(f"line {line}: {message}")
