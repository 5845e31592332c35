"""Write a pickle from the stand-ins of `unpickling`, without importing what it names or holding its arrays.

Only protocol 2's opcodes are used, which is all that PyTorch's safe loader takes, unless the value has bytes in it.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from regraft.wire.unpickling import Call, Global


@dataclass(frozen=True)
class Streamed:
    """A byte string that is written as it comes."""

    size: int
    chunks: Iterable[bytes | memoryview]


@dataclass(frozen=True)
class Persistent:
    """A reference to something outside the pickle."""

    key: Any


def pickled(value: Any, protocol: int) -> Iterator[bytes | memoryview]:
    yield pickle.PROTO + bytes([protocol])
    yield from _parts(value)
    yield pickle.STOP


def _parts(value: Any) -> Iterator[bytes | memoryview]:
    match value:
        case None | int() | str() | Global():
            yield _atom(value)
        case bytes():
            yield from _parts(Streamed(len(value), [value]))
        case Streamed(size, chunks):
            code, width = (pickle.BINBYTES, 4) if size < 1 << 32 else (pickle.BINBYTES8, 8)
            yield code + size.to_bytes(width, "little")
            yield from chunks
        case tuple():
            yield from _sequence(pickle.MARK, value, pickle.TUPLE)
        case list():
            yield from _sequence(pickle.EMPTY_LIST + pickle.MARK, value, pickle.APPENDS)
        case dict():
            items = (item for entry in value.items() for item in entry)
            yield from _sequence(pickle.EMPTY_DICT + pickle.MARK, items, pickle.SETITEMS)
        case Persistent(key):
            yield from _sequence(b"", [key], pickle.BINPERSID)
        case Call(function, args, state=state):
            yield from _sequence(b"", [function, args], pickle.REDUCE)
            if state is not None:
                yield from _sequence(b"", [state], pickle.BUILD)
        case _:
            raise TypeError(type(value))


def _sequence(opening: bytes, items: Iterable[Any], closing: bytes) -> Iterator[bytes | memoryview]:
    yield opening
    for item in items:
        yield from _parts(item)
    yield closing


def _atom(value: int | str | Global | None) -> bytes:
    match value:
        case None:
            return pickle.NONE
        case bool():
            return pickle.NEWTRUE if value else pickle.NEWFALSE
        case int() if value.bit_length() < 32:
            return pickle.BININT + value.to_bytes(4, "little", signed=True)
        case int():
            return pickle.LONG1 + b"\x09" + value.to_bytes(9, "little", signed=True)
        case str():
            return pickle.BINUNICODE + len(text := value.encode()).to_bytes(4, "little") + text
        case Global(module, name):
            return pickle.GLOBAL + f"{module}\n{name}\n".encode()
