"""The one unpickler. It builds numbers, text and containers, and never imports or calls anything.

A name in the pickle becomes a `Global`, and a call a `Call`: inert records, which each format reads for what it knows.
Python's own unpickler is not used, since it would load every array: here large byte strings stay in the file.

A set comes back as `Members`. A string of Python 2 is `str` if it is ASCII, and otherwise `bytes`.
"""

import codecs
import io
import pickle
import re
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.text import escaped
from regraft.wire.stored_tensors import InFile

LEFT_IN_FILE_FROM = 4096
_MAX_LINE_BYTES = 1 << 30
_BUILT_IN_MODULES = ("_codecs", "builtins", "__builtin__", "copy_reg", "copyreg")


@dataclass(frozen=True, slots=True)
class Global:
    module: str
    name: str


@dataclass(eq=False, slots=True)
class Call:
    """What `function(*args)` would have been, with the state, entries and items that were then put into it.

    `created` tells an instance made by `__new__` from the result of a function.
    """

    function: Any
    args: tuple[Any, ...]
    created: bool = False
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)

    @property
    def module(self) -> str:
        return self.function.module if isinstance(self.function, Global) else ""

    @property
    def name(self) -> str:
        return self.function.name if isinstance(self.function, Global) else ""


class Members(list[Any]):
    """A set, whose members may be stand-ins. `kind` is "set" or "frozenset"."""

    def __init__(self, items: Iterable[Any], kind: str) -> None:
        super().__init__(items)
        self.kind = kind


class ByteArray(bytes):
    """Bytes that were a `bytearray`."""


def is_pickle(head: bytes) -> bool:
    """Protocols 0 and 1 have no mark, so they are known only by the name of a NumPy array in them."""
    if re.match(rb"\x80[\x02-\x05][\x95(\]}c]", head):
        return True
    return head[:1] in b"(]}c" and re.search(rb"cnumpy\._?core\.multiarray\n", head) is not None


def unpickle(file: BinaryIO, path: Path | None = None, persistent: Callable[[Any], Any] | None = None) -> Any:
    """The pickle at the file's position. With `path`, that file's, long byte strings come back as `InFile`."""
    machine = _Machine(file, path, persistent)
    try:
        return machine.run()
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, struct.error):
        raise RegraftError(f"the pickle is damaged near byte {file.tell():,}", AGAIN) from None


def unpickle_all(path: Path) -> Any:
    """A file's pickle. Several, from one `dump` after another, come as a list."""
    with path.open("rb") as file:
        found, end = [unpickle(file, path)], path.stat().st_size
        while (start := file.tell()) < end - 2 or file.read().strip():  # A pickle that is text may end in a new line.
            file.seek(start)
            found.append(unpickle(file, path))
    return found[0] if len(found) == 1 else found


class _Machine:
    def __init__(self, file: BinaryIO, path: Path | None, persistent: Callable[[Any], Any] | None) -> None:
        self.file, self.path, self.persistent = file, path, persistent
        start = file.tell()
        self.end = file.seek(0, io.SEEK_END)
        file.seek(start)
        self.stack: list[Any] = []
        self.below: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        read = self.file.read
        while (code := read(1)) != pickle.STOP:
            if code in _VALUES:
                value = _VALUES[code](self)
                self.stack.append(value)
            elif code:
                _ACTIONS[code](self)
            else:
                raise _truncated()
        return self.stack.pop()

    def take(self, size: int) -> bytes:
        if size >= LEFT_IN_FILE_FROM and size > self.end - self.file.tell():
            raise _truncated()
        data = self.file.read(size)
        if len(data) != size:
            raise _truncated()
        return data

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def signed(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little", signed=True)

    def line(self) -> bytes:
        line = self.file.readline(_MAX_LINE_BYTES)
        if not line.endswith(b"\n"):
            raise _truncated()
        return line[:-1]

    def text(self, width: int) -> str:
        return self.take(self.number(width)).decode(errors="backslashreplace")

    def blob(self, width: int) -> bytes | InFile:
        size = self.number(width)
        if self.path is None or size < LEFT_IN_FILE_FROM:
            return self.take(size)
        start = self.file.tell()
        if size > self.end - start:
            raise _truncated()
        self.file.seek(start + size)
        return InFile(self.path, start, size)

    def named(self) -> Global:
        return Global(self.line().decode(), self.line().decode())

    def mark(self) -> None:
        self.below.append(self.stack)
        self.stack = []

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.below.pop()
        return items

    def last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def remember(self, index: int) -> None:
        self.memo[index] = self.stack[-1]

    def extend(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target.items if isinstance(target, Call) else target).extend(items)

    def update(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target.entries if isinstance(target, Call) else target).update(as_dict(items[::2], items[1::2]))

    def build(self) -> None:
        state = self.stack.pop()
        if isinstance(self.stack[-1], Call):
            self.stack[-1].state = state

    def external(self, key: object) -> Any:
        if self.persistent is None:
            raise RegraftError("the pickle refers to data that lie outside it")
        return self.persistent(key)


def as_dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(_key, keys), values, strict=True))


def _key(key: object) -> Any:
    """Hashing nested tuples can take for ever, so such a key is replaced by a stand-in."""
    nested = isinstance(key, tuple) and any(isinstance(part, tuple | Members) for part in key)
    return Call(None, (key,)) if nested or isinstance(key, Members) else key


def _call(function: object, args: object, *, created: bool = False) -> Any:
    """Only the calls by which old protocols spell built-in values are worked out."""
    if not isinstance(args, tuple):
        raise TypeError
    if isinstance(function, Global) and function.module in _BUILT_IN_MODULES:
        match function.name, args:
            case "encode", (str(text), "latin1" | "latin-1"):
                return text.encode("latin-1")
            case "bytes", ():
                return b""
            case "bytearray", ():
                return ByteArray()
            case "bytearray", (bytes() | InFile() as data,):
                return _mutable(data)
            case "set" | "frozenset", (list(items),):
                return Members(items, function.name)
            case "_reconstructor", (kind, _, dict(entries)):
                return Call(kind, (), True, entries=entries)
            case "_reconstructor", (kind, _, list(items)):
                return Call(kind, (), True, items=items)
            case "_reconstructor", (kind, _, base):
                return Call(kind, base if isinstance(base, tuple) else () if base is None else (base,), True)
    return Call(function, args, created)


def _created(kind: object, args: object, keywords: object) -> Any:
    return (
        Call(Global("copyreg", "__newobj_ex__"), (kind, args, keywords))
        if keywords
        else _call(kind, args, created=True)
    )


def _mutable(data: bytes | InFile) -> bytes | InFile:
    return ByteArray(data) if isinstance(data, bytes) else data


def _global(module: object, name: object) -> Global:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError
    return Global(module, name)


def _old_string(data: bytes | InFile) -> str | bytes | InFile:
    return data.decode() if isinstance(data, bytes) and data.isascii() else data


def _old_integer(line: bytes) -> int:
    return line == b"01" if line in (b"00", b"01") else int(line)


def _instance(items: list[Any]) -> Call:
    return Call(items[0], tuple(items[1:]), True)


def _dictionary(items: list[Any]) -> dict[Any, Any]:
    return as_dict(items[::2], items[1::2])


def _truncated() -> RegraftError:
    return RegraftError("the file is truncated: it ends in the middle of a pickle", AGAIN)


# Opcodes that push one value.
_VALUES: dict[bytes, Callable[[_Machine], Any]] = {
    pickle.NONE: lambda m: None,
    pickle.NEWTRUE: lambda m: True,
    pickle.NEWFALSE: lambda m: False,
    pickle.INT: lambda m: _old_integer(m.line()),
    pickle.LONG: lambda m: int(m.line().removesuffix(b"L")),
    pickle.BININT: lambda m: m.signed(4),
    pickle.BININT1: lambda m: m.take(1)[0],
    pickle.BININT2: lambda m: m.number(2),
    pickle.LONG1: lambda m: m.signed(m.number(1)),
    pickle.LONG4: lambda m: m.signed(m.number(4)),
    pickle.FLOAT: lambda m: float(m.line()),
    pickle.BINFLOAT: lambda m: struct.unpack(">d", m.take(8))[0],
    pickle.STRING: lambda m: _old_string(codecs.escape_decode(m.line()[1:-1])[0]),
    pickle.SHORT_BINSTRING: lambda m: _old_string(m.blob(1)),
    pickle.BINSTRING: lambda m: _old_string(m.blob(4)),
    pickle.UNICODE: lambda m: escaped(m.line().decode("raw-unicode-escape")),
    pickle.SHORT_BINUNICODE: lambda m: m.text(1),
    pickle.BINUNICODE: lambda m: m.text(4),
    pickle.BINUNICODE8: lambda m: m.text(8),
    pickle.SHORT_BINBYTES: lambda m: m.blob(1),
    pickle.BINBYTES: lambda m: m.blob(4),
    pickle.BINBYTES8: lambda m: m.blob(8),
    pickle.BYTEARRAY8: lambda m: _mutable(m.blob(8)),
    pickle.EMPTY_TUPLE: lambda m: (),
    pickle.TUPLE1: lambda m: (m.stack.pop(),),
    pickle.TUPLE2: lambda m: tuple(m.last(2)),
    pickle.TUPLE3: lambda m: tuple(m.last(3)),
    pickle.TUPLE: lambda m: tuple(m.marked()),
    pickle.EMPTY_LIST: lambda m: [],
    pickle.LIST: lambda m: m.marked(),
    pickle.EMPTY_SET: lambda m: Members([], "set"),
    pickle.FROZENSET: lambda m: Members(m.marked(), "frozenset"),
    pickle.EMPTY_DICT: lambda m: {},
    pickle.DICT: lambda m: _dictionary(m.marked()),
    pickle.DUP: lambda m: m.stack[-1],
    pickle.GET: lambda m: m.memo[int(m.line())],
    pickle.BINGET: lambda m: m.memo[m.take(1)[0]],
    pickle.LONG_BINGET: lambda m: m.memo[m.number(4)],
    pickle.GLOBAL: lambda m: m.named(),
    pickle.STACK_GLOBAL: lambda m: _global(*m.last(2)),
    pickle.REDUCE: lambda m: _call(*m.last(2)),
    pickle.NEWOBJ: lambda m: _call(*m.last(2), created=True),
    pickle.NEWOBJ_EX: lambda m: _created(*m.last(3)),
    pickle.INST: lambda m: _instance([m.named(), *m.marked()]),
    pickle.OBJ: lambda m: _instance(m.marked()),
    pickle.PERSID: lambda m: m.external(m.line().decode()),
    pickle.BINPERSID: lambda m: m.external(m.stack.pop()),
}

_ACTIONS: dict[bytes, Callable[[_Machine], object]] = {
    pickle.PROTO: lambda m: m.take(1),
    pickle.FRAME: lambda m: m.take(8),
    pickle.READONLY_BUFFER: lambda m: None,
    pickle.MARK: _Machine.mark,
    pickle.POP: lambda m: m.stack.pop() if m.stack else m.marked(),
    pickle.POP_MARK: _Machine.marked,
    pickle.PUT: lambda m: m.remember(int(m.line())),
    pickle.BINPUT: lambda m: m.remember(m.take(1)[0]),
    pickle.LONG_BINPUT: lambda m: m.remember(m.number(4)),
    pickle.MEMOIZE: lambda m: m.remember(len(m.memo)),
    pickle.APPEND: lambda m: m.extend(m.last(1)),
    pickle.APPENDS: lambda m: m.extend(m.marked()),
    pickle.ADDITEMS: lambda m: m.extend(m.marked()),
    pickle.SETITEM: lambda m: m.update(m.last(2)),
    pickle.SETITEMS: lambda m: m.update(m.marked()),
    pickle.BUILD: _Machine.build,
}
