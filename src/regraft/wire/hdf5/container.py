"""Open an HDF5 file, which may lie inside a `.keras` archive."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import h5py

from regraft.core.errors import AGAIN, RegraftError
from regraft.wire import zip_archive
from regraft.wire.hdf5 import KERAS_MEMBER


class Container:
    """The file is open only while it is read."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size

    def check(self) -> None:
        """Verify what checksum there is around the file."""

    def _source(self) -> IO[bytes] | io.RawIOBase:
        return self.path.open("rb")

    @contextmanager
    def opened(self) -> Iterator[h5py.File]:
        try:
            with self._source() as source, h5py.File(source, "r") as file:
                yield file
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
            raise RegraftError(f"HDF5 cannot read it: {error}", f"if it is truncated or damaged, {AGAIN}") from None


class ZippedContainer(Container):
    def __init__(self, path: Path) -> None:
        member = zip_archive.members(path).get(KERAS_MEMBER)
        if member is None:
            raise RegraftError(f"{path}: the archive has no {KERAS_MEMBER}", AGAIN)
        self.path, self.size, self._member = path, member.size, member
        self._start = 0 if member.deflated else member.start()
        if member.deflated:  # HDF5 seeks about, which a deflated stream cannot.
            self._folder = tempfile.TemporaryDirectory(prefix="regraft-")
            self.path = Path(self._folder.name, KERAS_MEMBER)
            with self.path.open("wb") as file:
                file.writelines(chunk.data for chunk in member.read(0, member.size))

    def check(self) -> None:
        self._member.verify()

    def _source(self) -> io.RawIOBase:
        return _Window(self.path, self._start, self.size)


class _Window(io.FileIO):
    """A file that seems to begin at `start`."""

    def __init__(self, path: Path, start: int, size: int) -> None:
        super().__init__(path)
        self._start, self._size = start, size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}[whence]
        return super().seek(self._start + base + offset) - self._start

    def tell(self) -> int:
        return super().tell() - self._start
