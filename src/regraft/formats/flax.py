"""Flax's msgpack: nested maps whose arrays are extension values. Keys are joined with `/`.

An array is itself msgpack: its shape, its type's name and its bytes. One of over 1 GiB is a map of flat chunks. The
msgpack library would copy every array into memory, so the file is walked here, and the values stay in it.
"""

import math
import re
import struct
from pathlib import Path
from typing import BinaryIO

from regraft.core.dtypes import dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.transforms import Concat, Reshape
from regraft.formats.record import Format, Reader
from regraft.wire.pickle_tensors import MAX_DEPTH, flatten
from regraft.wire.pickle_tree import Dialect
from regraft.wire.stored_tensors import InFile, checked_shape, packed

_DIALECT = Dialect("value", "npy", "/", lambda value: value, lambda value: isinstance(value, Tensor))
_STARTS_A_MAP = re.compile(rb"(?:[\x81-\x8f]|\xde..|\xdf....)[\xa1-\xbf\xd9]", re.S)
_HOLDS_AN_ARRAY = re.compile(rb"[\x01\x03]\x93[\x90-\x9f].{0,80}?[\xa4-\xb4](b?float|u?int|bool|complex)", re.S)
_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3  # Flax's extension types

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# The kinds whose length follows their first byte, and how that length is stored.
_SIZED = {
    first + step: (kind, width)
    for first, kind, widths in [
        (0xC4, "bytes", "BHI"),
        (0xC7, "extension", "BHI"),
        (0xD9, "text", "BHI"),
        (0xDC, "list", "HI"),
        (0xDE, "map", "HI"),
    ]
    for step, width in enumerate(widths)
}


def matches(probe: Probe) -> bool:
    probe = Probe(_meant(probe.path)) if probe.path.is_dir() else probe
    is_flax = probe.suffix == ".msgpack" or b"PLACEHOLDER://" in probe.head
    return bool(_STARTS_A_MAP.match(probe.head) and (is_flax or _HOLDS_AN_ARRAY.search(probe.head)))


def read(path: Path, selection: Selection) -> Source:
    path = _meant(path)
    with path.open("rb") as file:
        walker = _Walker(file, path)
        root = walker.value(0)
        if file.tell() != walker.end:
            raise RegraftError("more bytes follow the end of its contents", AGAIN)
    weights, notes = flatten(root, path, _DIALECT)
    return Source("flax", (path,), weights, notes=notes)


def _meant(path: Path) -> Path:
    """A folder stands for the model in it that has Hugging Face's name."""
    return path / "flax_model.msgpack" if path.is_dir() else path


class _Walker:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.file, self.path, self.end = file, path, path.stat().st_size

    def value(self, depth: int, payload: bool = False) -> object:
        """With `payload`, bytes are left in the file."""
        if depth > MAX_DEPTH:
            raise RegraftError(f"containers are nested more than {MAX_DEPTH} deep")
        code = int(self._number("B"))
        if code < 0x80 or code >= 0xE0:
            return code if code < 0x80 else code - 0x100
        if code in _CONSTANTS:
            return _CONSTANTS[code]
        if code in _NUMBERS:
            return self._number(_NUMBERS[code])
        match self._kind_and_length(code):
            case "map", count:
                return self._map(count, depth)
            case "list", count:
                return [self.value(depth + 1, payload) for _ in range(count)]
            case "extension", size:
                return self._extension(size, depth)
            case "text", size:
                return _checked_text(self._bytes(size).decode(errors="backslashreplace"))
            case _, size:
                return self._skip(size) if payload else self._bytes(size)

    def _kind_and_length(self, code: int) -> tuple[str, int]:
        if code < 0xC0:
            return ("map", code & 15) if code < 0x90 else ("list", code & 15) if code < 0xA0 else ("text", code & 31)
        if 0xD4 <= code <= 0xD8:
            return "extension", 1 << (code - 0xD4)
        if code not in _SIZED:
            raise self._damaged()
        kind, width = _SIZED[code]
        return kind, int(self._number(width))

    def _map(self, count: int, depth: int) -> object:
        entries = {}
        for _ in range(count):
            if not isinstance(key := self.value(depth + 1), str | int | bytes) or key in entries:
                raise self._damaged()
            entries[key] = self.value(depth + 1)
        match entries:
            case {"__msgpack_chunked_array__": _, "shape": dict(sizes), "chunks": dict(parts)}:
                chunks = [parts.get(str(index)) for index in range(len(parts))]
                if not chunks or not all(isinstance(chunk, Tensor) and chunk.ndim == 1 for chunk in chunks):
                    raise self._damaged()
                shape = checked_shape([sizes.get(str(axis)) for axis in range(len(sizes))])
                return Reshape(shape).apply(Concat(0).apply([chunk for chunk in chunks if isinstance(chunk, Tensor)]))
        return entries

    def _extension(self, size: int, depth: int) -> object:
        kind, start = self._number("b"), self.file.tell()
        if kind not in (_ARRAY, _COMPLEX, _SCALAR):
            raise RegraftError(f"it holds a msgpack extension of type {kind}, which is not Flax's")
        match self.value(depth + 1, payload=True) if size else None:
            case _ if self.file.tell() != start + size:
                pass
            case [float(real), float(imaginary)] if kind == _COMPLEX:
                return Tensor.of(complex(real, imaginary))
            case [sizes, str(name), InFile() as values] if kind != _COMPLEX:
                shape, dtype = checked_shape(sizes), dtype_named(name)
                if math.prod(shape) * dtype.itemsize == values.size and not dtype.hasobject:
                    return packed(values, 0, shape, dtype)
        raise self._damaged()

    def _number(self, form: str) -> float:
        size = struct.calcsize(form := f">{form}")
        if len(data := self.file.read(size)) < size:
            raise RegraftError("the file is truncated", AGAIN)
        number: float = struct.unpack(form, data)[0]
        return number

    def _bytes(self, size: int) -> bytes:
        self.file.seek(self._skip(size).start)
        return self.file.read(size)

    def _skip(self, size: int) -> InFile:
        if (start := self.file.tell()) + size > self.end:
            raise RegraftError("the file is truncated", AGAIN)
        self.file.seek(start + size)
        return InFile(self.path, start, size)

    def _damaged(self) -> RegraftError:
        return RegraftError(f"the msgpack is damaged near byte {self.file.tell():,}", AGAIN)


def _checked_text(text: str) -> str:
    if text.startswith("PLACEHOLDER://"):
        raise RegraftError(
            "this is an Orbax checkpoint, whose arrays lie in other files that regraft does not read",
            "restore it, and save it with flax.serialization.to_bytes",
        )
    return text


FORMAT = Format(
    "flax",
    reader=Reader("Flax", matches, read, kernels="hwio", keeps_order=False, suffixes=(".msgpack",), find_models=None),
    graphs=None,
    writer=None,
)
