"""Open a model inside a `.tar.gz`, `.tar` or `.zip`, as model zoos publish them.

The archive is unpacked into a temporary folder, which lasts as long as the process, since tensors are read from it when
they are needed. Only plain files are unpacked, so no link can lead out of that folder.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO

from regraft import formats
from regraft.core import file_versions, progress
from regraft.core.errors import AGAIN, RegraftError, some
from regraft.core.source import Probe, Selection, Source
from regraft.core.text import bytes_text
from regraft.wire.shards import stays_inside

MAX_MEMBERS = 100_000
MAX_RATIO = 100  # of the unpacked size to the archive's
ALWAYS_ALLOWED = 1 << 30  # unpacked bytes, whatever the ratio

_ZIP = b"PK\x03\x04"
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")

_Member = tuple[str, int, IO[bytes] | None]  # its name, its size, and its content if it is a plain file
_UNPACKED: "dict[file_versions.FileVersion, tempfile.TemporaryDirectory[str]]" = {}


def open_source(paths: Sequence[Path], selection: Selection) -> Source:
    """A path may be an archive, or go on inside one: `zoo.tar.gz/model/frozen.pb`."""
    archives = [_archive_in(path) for path in paths]
    if not any(archives):
        return formats.open_model(paths, selection)
    unpacked = [found for path, archive in zip(paths, archives, strict=True) for found in _meant(path, archive)]
    try:
        source = formats.open_model(unpacked, selection)
    except RegraftError as error:  # the user knows a file by its path in the archive, not in the temporary folder
        folders = "|".join(re.escape(folder.name + os.sep) for folder in _UNPACKED.values())
        raise RegraftError(*(re.sub(folders, "", line) for line in error.args)) from None
    return replace(source, files=(*source.files, *dict.fromkeys(filter(None, archives))))


def remove_unpacked() -> None:
    """For a process that opens many archives, and is done with the models so far."""
    while _UNPACKED:
        _UNPACKED.popitem()[1].cleanup()


def _archive_in(path: Path) -> Path | None:
    """PyTorch, NumPy and Keras save archives too, and those are models themselves."""
    file = next((part for part in (path, *path.parents) if os.path.exists(part)), path)  # noqa: PTH110 (never raises)
    head = Probe(file).head
    is_tar = head[257:262] == b"ustar"
    if not is_tar and not head.startswith((_ZIP, *_COMPRESSED)):
        return None
    record = formats.identify(file)
    return file if record is None or (is_tar and record.graphs) else None


def _meant(path: Path, archive: Path | None) -> Sequence[Path]:
    if archive is None:
        return [path]
    versions = file_versions.versions_of([archive.absolute()])
    file_versions.watch(versions)
    (version,) = versions
    if version not in _UNPACKED:
        _UNPACKED[version] = _unpacked(version.path)
    root = Path(_UNPACKED[version].name, archive.name)
    inside = root / path.relative_to(archive)
    if not inside.is_dir() or (inside != root and formats.identify(inside)):
        return [inside]
    from regraft.batching import model_finder
    from regraft.batching.jobs import Found

    listed = model_finder.search(inside, PurePath(), writes_graphs=False, leave_out=root.parent)
    models = [found.paths for found in listed if isinstance(found, Found)]
    if len(models) == 1:
        return models[0]
    if not models:
        files = (str(file.relative_to(root)) for file in sorted(inside.rglob("*")) if file.is_file())
        raise RegraftError(f"{path}: no model was found in the archive", *some(files))
    choices = (" ".join(str(archive / file.relative_to(root)) for file in model) for model in models)
    raise RegraftError(f"{path}: the archive holds {len(models)} models; name one of these", *some(choices))


def _unpacked(archive: Path) -> "tempfile.TemporaryDirectory[str]":
    """The files are in a folder of the archive's name, so that a message about one shows where it came from."""
    import lzma
    import tarfile
    import zipfile
    import zlib

    folder = tempfile.TemporaryDirectory(prefix="regraft-")
    try:
        _unpack(archive, Path(folder.name, archive.name))
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        folder.cleanup()
        if "could not be opened" in str(error):  # tarfile lists each compression that it tried
            summary = f"{archive}: this compressed file is no tar archive, or is damaged"
            raise RegraftError(summary, "unpack it, and name the file inside") from None
        raise RegraftError(f"{archive}: the archive is damaged: {error}", AGAIN) from None
    except (OSError, RuntimeError) as error:  # zipfile raises the second for a password or an unknown method
        folder.cleanup()
        raise RegraftError(f"{archive}: it cannot be unpacked into {tempfile.gettempdir()}: {error}") from None
    return folder


def _unpack(archive: Path, root: Path) -> None:
    limit, total = max(ALWAYS_ALLOWED, MAX_RATIO * archive.stat().st_size), 0
    members = _zip_members(archive) if Probe(archive).head.startswith(_ZIP) else _tar_members(archive)
    root.mkdir()
    with progress.task("unpacking", None) as advance:
        for count, (name, size, content) in enumerate(members, 1):
            if (total := total + size) > limit or count > MAX_MEMBERS:
                most = f"{bytes_text(limit)} or {MAX_MEMBERS:,} files"
                raise RegraftError(f"{archive}: it unpacks to more than {most}", "unpack it yourself, if you trust it")
            if content is None or name.startswith("__MACOSX/"):
                continue
            if not stays_inside(name):
                raise RegraftError(f"{archive}: its member {name} would lie outside the archive's folder")
            target = root / name.replace("\\", "/")
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
            advance(size)


def _zip_members(path: Path) -> Iterator[_Member]:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if not info.filename:
                raise zipfile.BadZipFile("a member has no name")
            yield info.filename, info.file_size, None if info.is_dir() else archive.open(info)


def _tar_members(path: Path) -> Iterator[_Member]:
    import tarfile

    with tarfile.open(path) as archive:
        for info in archive:
            yield info.name, info.size, archive.extractfile(info) if info.isfile() else None
        # A tar has no checksum of its values, and that of its compression comes after its end.
        if archive.fileobj and len(archive.fileobj.read(1 << 24)) == 1 << 24:
            raise tarfile.ReadError("other bytes follow its last member")
