"""Zip archives, as `.npz`, `.keras` and PyTorch files use them.

A member's CRC-32 covers all of it, so reading a part goes through the whole member: every time for a large part, and
once for all the small ones. The check comes before the last chunk is handed over, so a caller that stops there has
still had it.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe
from regraft.core.tensor import CHUNK_BYTES, read_range
from regraft.wire.stored_tensors import FilePart, InFile
from regraft.wire.streaming import write_all

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DEFLATE_RATIO = 1032  # The most that one deflated byte can stand for.
_ALIGNMENT = 64


class Member:
    """A `Region`. Clear `has_checksum` where the writer is known to have left the checksum out."""

    def __init__(self, path: Path, info: zipfile.ZipInfo) -> None:
        self.path, self.name, self.size, self.crc = path, info.orig_filename, info.file_size, info.CRC
        self.deflated = info.compress_type == zipfile.ZIP_DEFLATED
        self.has_checksum, self._verified = True, False
        self._info = info

    def read(self, offset: int, size: int) -> Iterator[Array]:
        checked = self.has_checksum and (2 * size >= self.size or not self._verified)
        if not checked and not self.deflated:
            yield from read_range(self.path, self.start() + offset, size)
            return
        with self._opened() as file:
            crc = self._skip(file, offset, 0)
            chunk = None
            for done in range(0, size, CHUNK_BYTES):
                if chunk is not None:
                    yield chunk
                chunk = self._take(file, min(CHUNK_BYTES, size - done))
                crc = zlib.crc32(chunk.data, crc)
            if checked and self._skip(file, self.size - offset - size, crc) != self.crc:
                raise self._damaged("fails its checksum (CRC-32)")
        self._verified = True
        if chunk is not None:
            yield chunk

    def verify(self) -> None:
        """For a caller that reads the bytes itself, from `start`."""
        list(self.read(0, 0))

    def head(self, size: int) -> bytes:
        """The first bytes, unchecked."""
        with self._opened() as file:
            return self._take(file, min(size, self.size)).tobytes()

    def start(self) -> int:
        """Where its bytes begin in the archive."""
        with self.path.open("rb") as file:
            return self._seek(file)

    def _seek(self, file: BinaryIO) -> int:
        file.seek(self._info.header_offset)
        magic, name, extra = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
        # The directory has no checksum, so the name's second copy is what shows damage to it.
        encoding = "utf-8" if self._info.flag_bits & 0x800 else "cp437"
        if magic != b"PK\x03\x04" or file.read(name).decode(encoding, "replace") != self._info.orig_filename:
            raise self._damaged("is not where the archive's directory says")
        return file.seek(extra, 1)

    @contextmanager
    def _opened(self) -> Iterator["BinaryIO | _Inflater"]:
        with self.path.open("rb") as file:
            self._seek(file)
            try:
                yield _Inflater(file) if self.deflated else file
            except zlib.error:
                raise self._damaged("cannot be decompressed") from None

    def _take(self, file: "BinaryIO | _Inflater", size: int) -> Array:
        data = file.read(size)
        if len(data) != size:
            raise self._damaged("ends early")
        return np.frombuffer(data, np.uint8)

    def _skip(self, file: "BinaryIO | _Inflater", size: int, crc: int) -> int:
        for done in range(0, size, CHUNK_BYTES):
            crc = zlib.crc32(self._take(file, min(CHUNK_BYTES, size - done)).data, crc)
        return crc

    def _damaged(self, how: str) -> RegraftError:
        return RegraftError(f"the zip member {self.name} {how}", f"the file is damaged: {AGAIN}")


class _Inflater:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._state = file, zlib.decompressobj(-zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        parts = []
        while size and not self._state.eof:
            fed = self._state.unconsumed_tail or self._file.read(1 << 16)
            parts.append(self._state.decompress(fed, size))
            size -= len(parts[-1])
            if not fed:
                break
        return b"".join(parts)


def member_names(probe: Probe) -> list[str]:
    """For telling formats apart. An archive that has lost its directory gives its first name, and another file none."""
    head = probe.head
    if not head.startswith(b"PK\x03\x04"):
        return []
    try:
        return [info.filename for info in _directory(probe.path) if not info.is_dir()]
    except RegraftError:
        return [head[30 : 30 + int.from_bytes(head[26:28], "little")].decode(errors="replace")]


def members(path: Path, part: InFile | None = None) -> dict[str, Member]:
    """`part` is where the archive lies, if it is not the whole file."""
    found, file_size = {}, path.stat().st_size
    listed = _directory(path, part)
    if min((info.header_offset for info in listed), default=0) > 0:
        raise RegraftError(
            f"{path}: the file is several zip archives, one after another, and their tensors have no names in it",
            "a .distcp shard needs the hidden file .metadata beside it, which has the names",
        )
    for info in listed:
        info.header_offset += part.start if part else 0
        name, stored = info.orig_filename, info.compress_type == zipfile.ZIP_STORED
        if info.flag_bits & 1 or not (stored or info.compress_type == zipfile.ZIP_DEFLATED):
            raise RegraftError(f"{path}: the zip member {name} is encrypted, or neither stored nor deflated")
        most = info.compress_size * (1 if stored else _DEFLATE_RATIO)
        if not 0 <= info.header_offset <= file_size - info.compress_size or info.file_size > most:
            raise RegraftError(f"{path}: the zip member {name} claims more bytes than the file holds", AGAIN)
        if name in found:
            raise RegraftError(f"{path}: two zip members are named {name}")
        if info.file_size or not info.is_dir():
            found[name] = Member(path, info)
    return found


def _directory(path: Path, part: InFile | None = None) -> list[zipfile.ZipInfo]:
    try:
        with FilePart(part) if part else path.open("rb") as file, zipfile.ZipFile(file) as archive:
            listed = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
        raise RegraftError(f"{path}: the zip archive is truncated, or its directory is damaged", AGAIN) from None
    # A damaged length makes zipfile take the entries that follow for a comment, and drop them without a word.
    if any(not info.filename or b"PK\x01\x02" in info.comment + info.orig_filename.encode() for info in listed):
        raise RegraftError(f"{path}: the zip archive's directory is damaged", AGAIN)
    return listed


def created(path: Path, compress: bool = False) -> zipfile.ZipFile:
    return zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)


def add_member(
    archive: zipfile.ZipFile, name: str, size: int, chunks: Iterable[bytes | memoryview], aligned: bool = False
) -> None:
    """Stream a member in, with no date, so that the same content gives the same bytes. `aligned` suits memory maps."""
    info = zipfile.ZipInfo()
    info.filename = name  # The constructor would change backslashes on Windows.
    info.compress_type, info.create_system, info.external_attr = archive.compression, 3, 0o644 << 16
    large = size > zipfile.ZIP64_LIMIT // 2
    if aligned:
        header = _LOCAL_HEADER.size + len(name.encode()) + 4 + (20 if large else 0)
        padding = -(archive.start_dir + header) % _ALIGNMENT
        info.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    with archive.open(info, "w", force_zip64=large) as member:
        write_all(member.write, chunks)
