"""Write a pickle from the stand-ins of `unpickling`, without importing what it names or holding its arrays.

Under protocol 2, only that protocol's opcodes are used, which is all that PyTorch's safe loader takes.
"""

import pickle
import struct
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from regraft.core.errors import RegraftError
from regraft.wire.stored_tensors import InFile, chunks_of
from regraft.wire.unpickling import ByteArray, Call, Global, Members

Parts = Iterator[bytes | memoryview]
Aliases = Mapping[int, object]  # by its id, what to write wherever a stand-in of the source is still referred to

_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
# What a pickle may name in the standard library, and still be data.
_DATA_MODULES = ("collections", "datetime", "decimal", "enum", "fractions", "pathlib", "typing", "uuid", "zoneinfo")
_DATA_NAMES = {
    "argparse": "Namespace",
    "builtins": "bool bytearray bytes complex dict Ellipsis float frozenset int list long object range set slice str "
    "tuple type unicode xrange",
    "copyreg": "__newobj_ex__",
    "functools": "partial",
    "random": "Random",
    "re": "_compile",
    "types": "SimpleNamespace",
}


@dataclass(frozen=True)
class Streamed:
    """A byte string that is written as it comes."""

    size: int
    chunks: Iterable[bytes | memoryview]


@dataclass(frozen=True)
class Persistent:
    """A reference to something outside the pickle."""

    key: object


def pickled(value: object, protocol: int, aliases: Aliases | None = None) -> Parts:
    yield pickle.PROTO + bytes([protocol])
    yield from _Pickler(protocol, aliases or {}).parts(value)
    yield pickle.STOP


def code_in(values: Iterable[Any], skipped: Collection[int]) -> str | None:
    """A name among `values` that is code and not data. `skipped` has the ids of the parts not to search."""
    pending, seen = list(values), set[int]()
    while pending:
        part = pending.pop()
        if isinstance(part, Global) and _is_code(part):
            return f"{part.module}.{part.name}"
        if isinstance(part, Call | dict | list | tuple) and id(part) not in seen and id(part) not in skipped:
            seen.add(id(part))
            if isinstance(part, Call):
                pending += part.function, part.args, part.state, part.entries, part.items
            else:
                pending += (*part, *part.values()) if isinstance(part, dict) else part
    return None


def _is_code(named: Global) -> bool:
    module = _OLD_MODULES.get(named.module, named.module)
    package = module.partition(".")[0]
    if not all(word.isidentifier() for word in f"{module}.{named.name}".split(".")):
        return True
    is_data = (package in _DATA_MODULES and "." not in named.name) or named.name in _DATA_NAMES.get(module, "").split()
    return package in sys.stdlib_module_names and not is_data


class _Pickler:
    def __init__(self, protocol: int, aliases: Aliases) -> None:
        self.protocol, self.aliases = protocol, aliases
        self.memo: dict[int, tuple[bytes, Any]] = {}  # It keeps each value alive, so that no other gets its id.

    def parts(self, value: object) -> Parts:
        if value is None or isinstance(value, int | float) or (isinstance(value, str) and len(value) < 64):
            yield _atom(value)
            return
        value = self.aliases.get(id(value), value)
        if id(value) in self.memo:
            yield pickle.LONG_BINGET + self.memo[id(value)][0]
        elif isinstance(value, list | dict | Call) and not isinstance(value, Members):
            yield from self._mutable(value)
        else:
            yield from self._immutable(value)
            yield self._remember(value)

    def _remember(self, value: object) -> bytes:
        index, _ = self.memo.setdefault(id(value), (len(self.memo).to_bytes(4, "little"), value))
        return pickle.LONG_BINPUT + index

    def _immutable(self, value: object) -> Parts:
        match value:
            case str():
                yield _atom(value)
            case Global():
                yield from self._global(value)
            case ByteArray():
                yield from self.parts(Call(Global("builtins", "bytearray"), (bytes(value),)))
            case Members():
                yield from self.parts(Call(Global("builtins", value.kind), (list(value),)))
            case bytes():
                yield from self._bytes(Streamed(len(value), [value]))
            case InFile():
                yield from self._bytes(Streamed(value.size, chunks_of(value)))
            case Streamed():
                yield from self._bytes(value)
            case tuple():
                yield from self._sequence(pickle.MARK, value, pickle.TUPLE)
            case Persistent(key):
                yield from self._sequence(b"", [key], pickle.BINPERSID)
            case _:
                raise RegraftError("a value refers to a tensor that is left out", "leave it out too, with --drop")

    def _mutable(self, value: list[Any] | dict[Any, Any] | Call) -> Parts:
        """It is remembered before it is filled, since it may hold itself."""
        if isinstance(value, list):
            yield pickle.EMPTY_LIST + self._remember(value)
            yield from self._contents(value, {})
        elif isinstance(value, dict):
            yield pickle.EMPTY_DICT + self._remember(value)
            yield from self._contents([], value)
        elif value.function is None:  # a key that is a nested tuple
            yield from self.parts(value.args[0])
        else:
            made = pickle.NEWOBJ if value.created else pickle.REDUCE
            yield from self._sequence(b"", [value.function, value.args], made)
            yield self._remember(value)
            yield from self._contents(value.items, value.entries)
            if value.state is not None:
                yield from self._sequence(b"", [value.state], pickle.BUILD)

    def _contents(self, items: list[Any], entries: dict[Any, Any]) -> Parts:
        if items:
            yield from self._sequence(pickle.MARK, items, pickle.APPENDS)
        if entries:
            yield from self._sequence(pickle.MARK, (part for pair in entries.items() for part in pair), pickle.SETITEMS)

    def _global(self, named: Global) -> Parts:
        module = named.module if self.protocol < 3 else _OLD_MODULES.get(named.module, named.module)
        outer, dot, inner = named.name.rpartition(".")
        if dot and self.protocol < 4:
            yield from self.parts(Call(Global("builtins", "getattr"), (Global(module, outer), inner)))
        else:
            yield pickle.GLOBAL + f"{module}\n{named.name}\n".encode()

    def _bytes(self, data: Streamed) -> Parts:
        if self.protocol < 3:
            text = b"".join(data.chunks).decode("latin-1")
            yield from self.parts(Call(Global("_codecs", "encode"), (text, "latin1")))
            return
        code, width = (pickle.BINBYTES, 4) if data.size < 1 << 32 else (pickle.BINBYTES8, 8)
        yield code + data.size.to_bytes(width, "little")
        yield from data.chunks

    def _sequence(self, opening: bytes, items: Iterable[Any], closing: bytes) -> Parts:
        yield opening
        for item in items:
            yield from self.parts(item)
        yield closing


def _atom(value: float | str | None) -> bytes:
    match value:
        case None:
            return pickle.NONE
        case bool():
            return pickle.NEWTRUE if value else pickle.NEWFALSE
        case int() if value.bit_length() < 32:
            return pickle.BININT + value.to_bytes(4, "little", signed=True)
        case int():
            size = value.bit_length() // 8 + 1
            head = pickle.LONG1 + bytes([size]) if size < 256 else pickle.LONG4 + size.to_bytes(4, "little")
            return head + value.to_bytes(size, "little", signed=True)
        case str():
            return pickle.BINUNICODE + len(text := value.encode()).to_bytes(4, "little") + text
        case _:
            return pickle.BINFLOAT + struct.pack(">d", value)
