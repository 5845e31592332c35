"""Open an HDF5 file, which may lie inside a `.keras` archive, and walk its links."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from regraft.core.errors import AGAIN, RegraftError
from regraft.wire import zip_archive
from regraft.wire.hdf5 import KERAS_MEMBER
from regraft.wire.hdf5.global_heap import CheckedHeaps
from regraft.wire.pickle_tensors import MAX_DEPTH, MAX_REPEATS
from regraft.wire.stored_tensors import FilePart, InFile, chunks_of


class Container:
    """The file is open only while it is read."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size

    def check(self) -> None:
        """Verify what checksum there is around the file."""

    def stream(self) -> io.BufferedReader | io.RawIOBase:
        return self.path.open("rb")

    @contextmanager
    def opened(self) -> Iterator[h5py.File]:
        try:
            with self.stream() as source, h5py.File(CheckedHeaps(source, self.size), "r") as file:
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
                file.writelines(chunks_of(member))

    def check(self) -> None:
        self._member.verify()

    def stream(self) -> io.RawIOBase:
        return FilePart(InFile(self.path, self._start, self.size))


def objects(file: h5py.File) -> Iterator[tuple[bytes, h5py.HLObject | None]]:
    """Each path and what it leads to, which is None for a broken link. A link to an enclosing group is not entered."""
    _refuse_external(file)
    pending: list[tuple[bytes, h5py.HLObject, tuple[object, ...]]] = [(b"", file["/"], ())]
    entered, repeats = set(), 0
    while pending:
        path, item, enclosing = pending.pop()
        if item is not None and item.id in enclosing:
            continue
        yield path, item
        if not hasattr(item, "keys"):
            continue
        keys = sorted(item.id, reverse=True)
        repeats += len(keys) if item.id in entered else 0
        entered.add(item.id)
        if repeats > MAX_REPEATS or len(enclosing) >= MAX_DEPTH:
            raise RegraftError(f"its groups nest more than {MAX_DEPTH} deep, or repeat more than {MAX_REPEATS:,} names")
        pending += (((path + b"/" + key).lstrip(b"/"), _followed(item, key), (*enclosing, item.id)) for key in keys)


def _followed(group: h5py.Group, key: bytes) -> h5py.HLObject | None:
    return group.get(key) if group.id.links.get_info(key).type == h5py.h5l.TYPE_SOFT else group[key]


def _refuse_external(file: h5py.File) -> None:
    """This comes first, since a soft link could lead through one."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda key, link: links.append((key, link.type)), info=True)
    for key, kind in links:
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            name = key.decode(errors="backslashreplace")
            raise RegraftError(f"{name} is a link to another file, which is not followed")
