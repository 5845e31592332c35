"""Parse a prototxt into plain fields, with no schema.

All of protobuf's text syntax is legal in one: lists, `<>` for braces, `,` and `;` between fields, and adjacent
strings. Comments need not be UTF-8.
"""

import re
from collections.abc import Iterator

from google.protobuf import text_encoding

from regraft.core.errors import RegraftError
from regraft.formats.caffe.reading.settings import Fields, Word

MAX_DEPTH = 32

_TOKEN = re.compile(r"""\s+|\#[^\r\n]*|("(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|\S)""")
_CLOSERS = {"{": "}", "<": ">"}
_END = ""


def parse(data: bytes) -> Fields:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise RegraftError("the text is UTF-16", "save it as UTF-8")
    return _Parser(data.decode("utf-8-sig", errors="replace")).block(_END, 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: Iterator[re.Match[str]] = (match for match in _TOKEN.finditer(text) if match[1])
        self._token, self._at = _END, 0
        self._take()

    def block(self, closer: str, depth: int) -> Fields:
        if depth > MAX_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_DEPTH} deep")
        fields: Fields = {}
        while not self._accept(closer):
            if not self._token.isidentifier():
                raise self._expected(f"a field's name or {closer}" if closer else "a field's name")
            values = fields.setdefault(self._take(), [])
            if not self._accept(":") and self._token not in (*_CLOSERS, "["):
                raise self._expected(": or {")
            values += self._list(depth) if self._accept("[") else [self._value(depth)]
            if self._token in (",", ";"):
                self._take()
        return fields

    def _list(self, depth: int) -> list[object]:
        values: list[object] = []
        while not self._accept("]"):
            if values and not self._accept(","):
                raise self._expected(", or ]")
            values.append(self._value(depth))
        return values

    def _value(self, depth: int) -> Fields | str:
        if self._token in _CLOSERS:
            return self.block(_CLOSERS[self._take()], depth + 1)
        if self._at_string():
            return self._string()
        sign = "-" if self._accept("-") else ""
        if not re.match(r"[\w.+-]", self._token):
            raise self._expected("a value")
        return Word(sign + self._take())

    def _at_string(self) -> bool:
        return len(self._token) > 1 and self._token[0] in "\"'"

    def _string(self) -> str:
        joined = b""
        while self._at_string():
            try:
                joined += (
                    text_encoding.CUnescape(self._token[1:-1]) if "\\" in self._token else self._token[1:-1].encode()
                )
            except UnicodeError:
                raise self._error(f"{self._token[:60]} has a bad escape: write a backslash as \\\\") from None
            self._take()
        return joined.decode(errors="replace")

    def _take(self) -> str:
        taken, match = self._token, next(self._tokens, None)
        self._token, self._at = (match[1], match.start()) if match else (_END, len(self._text))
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
