"""Read the objects of a binary or ASCII Torch7 file. Storages stay in the file, and Lua functions are skipped.

Each table, object and function has an index, and is written in full only the first time. An nngraph network nests as
deep as it is long, so nothing here recurses: the reader of a value yields whenever it needs the next value within it.
"""

import re
import struct
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from regraft.core.dtypes import Array, DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.core.views import Place, View
from regraft.wire.stored_tensors import (
    MAX_AXES,
    InFile,
    InMemory,
    Region,
    checked_shape,
    packed,
    strided,
    unreadable,
)

FUNCTION = "a Lua function"

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _PLAIN_FUNCTION, _OLD_FUNCTION, _FUNCTION = range(9)
_ARRAY = re.compile(r"torch\.(?:Cuda|Cl)?(|Byte|Char|Short|Int|Long|Half|Float|Double)(Tensor|Storage)")
_DTYPES = {"Byte": "u1", "Char": "i1", "Short": "i2", "Int": "i4", "Long": "i8", "Half": "f2", "Double": "f8"}
_LISTS_DEVICES_FIRST = ("nn.DataParallelTable", "nn.GPU")

Reading = Generator[None, object, object]


@dataclass(eq=False, repr=False)
class Table:
    """A Lua table, or an object of the class `kind`. Whole numbers are ints, as keys and as values."""

    kind: str = ""
    fields: dict[object, object] = field(default_factory=dict)

    def sequence(self) -> list[object]:
        """The values at 1, 2 and so on, up to the first that is missing."""
        values: list[object] = []
        while len(values) + 1 in self.fields:
            values.append(self.fields[len(values) + 1])
        return values

    def table(self, key: object) -> "Table":
        """Empty if that field is not a table."""
        return found if isinstance(found := self.fields.get(key), Table) else Table()

    def tables(self, key: object) -> "list[Table]":
        return [found if isinstance(found, Table) else Table() for found in self.table(key).sequence()]


@dataclass(frozen=True, eq=False)
class Storage:
    region: Region
    dtype: DType

    def whole(self) -> Tensor:
        return packed(self.region, 0, (self.region.size // self.dtype.itemsize,), self.dtype)


@dataclass(frozen=True)
class _Line:
    """The numbers on one line of an ASCII file. They are parsed once, since many tensors may be views of them."""

    text: InFile
    dtype: DType
    size: int

    @cached_property
    def _parsed(self) -> InMemory:
        line = b"".join(chunk.data for chunk in self.text.read(0, self.text.size))
        try:
            values = np.loadtxt([line], self.dtype, comments=None)
        except ValueError:
            values = np.empty(0)
        if values.nbytes != self.size:
            raise RegraftError(f"{self.text.path}: the numbers at byte {self.text.start:,} are damaged", AGAIN)
        return InMemory(values.tobytes())

    def read(self, offset: int, size: int) -> Iterable[Array]:
        return self._parsed.read(offset, size)


def load(path: Path) -> object:
    with path.open("rb") as file:
        parser = _Parser(path, file, is_ascii=file.peek(2)[1:2] != b"\0")
        readers, value = [parser.value()], None
        while readers:
            try:
                readers[-1].send(value)
                readers.append(parser.value())
                value = None
            except StopIteration as done:
                readers.pop()
                value = done.value
        if file.read(2).strip():
            raise RegraftError("more follows its first object, so it was not written by torch.save, or is damaged")
        return value


class _Parser:
    def __init__(self, path: Path, file: BinaryIO, is_ascii: bool) -> None:
        self._path, self._file, self._is_ascii = path, file, is_ascii
        self._size = path.stat().st_size
        self._objects: dict[int, object] = {}

    def value(self) -> Reading:
        kind = self._integer()
        if kind == _NIL:
            return None
        if kind == _NUMBER:
            (number,) = self._numbers("d", 1)
            return int(number) if float(number).is_integer() and abs(number) < 1 << 53 else number
        if kind == _BOOLEAN:
            return self._integer() == 1
        if kind == _STRING:
            return self._string()
        self._check(_TABLE <= kind <= _FUNCTION)
        index = 0 if kind == _PLAIN_FUNCTION else self._integer()
        if index and index in self._objects:
            return self._objects[index]
        if kind == _OBJECT:
            return (yield from self._object(index))
        if kind == _TABLE:
            table = self._objects[index] = Table()
            for _ in range(self._integer()):
                key = yield
                table.fields[key] = yield
            return table
        self._region(self._integer())
        self._objects[index] = FUNCTION
        yield  # its upvalues
        return FUNCTION

    def _object(self, index: int) -> Reading:
        first = self._string()
        kind = self._string() if first.startswith("V ") else first  # the oldest files have no version
        if found := _ARRAY.fullmatch(kind):
            dtype = np.dtype(_DTYPES.get(found[1], "f4"))
            self._objects[index] = self._storage(dtype) if found[2] == "Storage" else (yield from self._tensor(dtype))
            return self._objects[index]
        if kind.startswith("tds."):
            raise RegraftError(f"it holds a {kind}, which is saved in a form of its own", "save a plain table instead")
        made = self._objects[index] = Table(kind)
        body = yield
        if kind in _LISTS_DEVICES_FIRST and isinstance(body, Table) and "modules" not in body.fields:
            body = yield
        if not isinstance(body, Table):
            raise RegraftError(f"it holds a {kind}, which is saved in a form of its own or is damaged")
        made.fields = body.fields
        return made

    def _tensor(self, dtype: DType) -> Reading:
        rank = self._integer()
        self._check(0 <= rank <= MAX_AXES)
        sizes, strides, (first,) = ([int(n) for n in self._numbers("q", count)] for count in (rank, rank, 1))
        shape, storage = checked_shape(sizes or [0]), (yield)
        if 0 in shape:
            return Tensor.of(np.empty(shape, dtype))
        last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        room = storage.region.size if isinstance(storage, Storage) and storage.dtype == dtype else 0
        if not isinstance(storage, Storage) or min(first - 1, *strides) < 0 or last * dtype.itemsize > room:
            return unreadable(shape, dtype, "it reaches outside its storage")  # scripts empty buffers in this way
        tensor = strided(storage.region, (first - 1) * dtype.itemsize, shape, strides, dtype)
        return View.at(Place(storage, first - 1, tuple(strides)), tensor)

    def _storage(self, dtype: DType) -> Storage:
        size = int(self._numbers("q", 1)[0]) * dtype.itemsize
        if not self._is_ascii or dtype.itemsize == 1 or not size:
            return Storage(self._region(size), dtype)
        start, line = self._file.tell(), self._line()
        self._check((line.strip().count(b" ") + 1) * dtype.itemsize == size)
        return Storage(_Line(InFile(self._path, start, len(line)), dtype, size), dtype)

    def _integer(self) -> int:
        return int(self._numbers("i", 1)[0])

    def _numbers(self, code: str, count: int) -> list[float]:
        if not self._is_ascii:
            return list(struct.unpack(f"<{count}{code}", self._bytes(count * struct.calcsize(code))))
        try:
            numbers = [float(word) if code == "d" else int(word) for word in self._line().split()] if count else []
        except ValueError:
            numbers = []
        self._check(len(numbers) == count)
        return numbers

    def _string(self) -> str:
        data = self._bytes(self._integer())
        self._end_raw(len(data))
        return data.decode(errors="backslashreplace")

    def _region(self, size: int) -> InFile:
        region = InFile(self._path, self._file.tell(), size)
        self._need(size)
        self._file.seek(size, 1)
        self._end_raw(size)
        return region

    def _bytes(self, size: int) -> bytes:
        self._need(size)
        return self._file.read(size)

    def _line(self) -> bytes:
        line = self._file.readline()
        self._need(0 if line.endswith(b"\n") else 1)
        return line

    def _end_raw(self, size: int) -> None:
        """An ASCII file holds raw bytes too, and ends their line."""
        self._check(not (self._is_ascii and size and self._line().strip()))

    def _need(self, size: int) -> None:
        self._check(size >= 0)
        if self._file.tell() + size > self._size:
            raise RegraftError("the file is truncated", AGAIN)

    def _check(self, holds: bool) -> None:
        if not holds:
            raise RegraftError(f"the file is damaged near byte {self._file.tell():,}", AGAIN)
