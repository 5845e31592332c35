"""HDF5 keeps strings in global heaps, and its library never returns from reading one that has an object of no length.

One wrong byte or a zeroed block is enough, so each heap is checked as the library asks for it. A heap and each of its
objects start with 16 bytes, of which the last 8 are a length. Object 0 is the free space, and counts those 16 too.
"""

import io
import struct

_SIGNATURE = b"GCOL\x01\0\0\0"
_HEADER = struct.Struct("<H6xQ")


class CheckedHeaps:
    """The stream that h5py is given."""

    def __init__(self, stream: io.RawIOBase | io.BufferedReader, size: int) -> None:
        self._stream, self._size = stream, size
        self.read, self.seek, self.tell = stream.read, stream.seek, stream.tell

    def readinto(self, buffer: memoryview) -> int | None:
        count = self._stream.readinto(buffer)
        if count and memoryview(buffer)[: len(_SIGNATURE)] == _SIGNATURE:
            after = self.tell()
            self._check(after - count)
            self.seek(after)
        return count

    def _check(self, start: int) -> None:
        end = min(start + self._header(start)[1], self._size)
        place = start + _HEADER.size
        while place + _HEADER.size <= end:
            index, length = self._header(place)
            step = _HEADER.size + length + -length % 8 if index else length
            if not 0 < step <= end - place:
                raise OSError("a heap of strings is damaged")
            place += step

    def _header(self, place: int) -> tuple[int, int]:
        self.seek(place)
        return _HEADER.unpack((self.read(_HEADER.size) or b"").ljust(_HEADER.size, b"\0"))
