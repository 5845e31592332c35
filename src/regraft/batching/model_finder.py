"""Find the models in a tree of folders.

This goes by names and by the first bytes of each file, and parses nothing: a damaged model must fail in its own
process, and not here. Formats whose models have several files group their own. Any other file is a model or is skipped.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from regraft import formats
from regraft.batching.jobs import Found
from regraft.core.errors import RegraftError
from regraft.core.file_listing import Group, Listed, Listing, Skipped
from regraft.wire.shards import index_of

_VAGUE_SUFFIXES = (".bin", ".pkl")  # much else has these, so they count only on a stand-in
_ARCHIVE = re.compile(r"(.+?)\.(zip|tgz|tar|tar\.gz|tar\.bz2|tar\.xz)", re.IGNORECASE)


def search(root: Path, place: PurePath, writes_graphs: bool, leave_out: Path) -> list[Found | Skipped]:
    """`place` is where `root` is mirrored in the output tree."""

    def mirrored(path: Path) -> PurePath:
        return place.parent if path == root else place / path.parent.relative_to(root)

    files, errors = _walk(root, leave_out)
    groups = list(_grouped(files, writes_graphs))
    for error in errors:
        folder = Path(error.filename)
        groups.append(Group(folder, (folder,), folder.stem, f"the folder cannot be read: {error.strerror}"))
    groups.sort(key=lambda group: (group.path.parent.parts, group.path.name))
    return [_found(group, mirrored(group.path)) for group in groups]


def named(paths: Sequence[Path], writes_graphs: bool) -> list[Found | Skipped]:
    """Files that the user named one by one. They go to the top of the output tree."""
    return [_found(group, PurePath()) for group in _grouped([_listed(path, None) for path in paths], writes_graphs)]


def _found(group: Group | Skipped, folder: PurePath) -> Found | Skipped:
    if isinstance(group, Skipped):
        return group
    names = folder / (group.stem or group.path.stem), folder / (group.path.name or group.stem or "model")
    return Found(group.paths, *names, problem=group.problem)


def _walk(root: Path, leave_out: Path) -> tuple[list[Listed], list[OSError]]:
    files: list[Listed] = []
    errors: list[OSError] = []
    seen = {leave_out.resolve()}
    for top, folders, names in os.walk(root, onerror=errors.append, followlinks=True):
        folder = Path(top)
        if folder.resolve() in seen:  # the outputs, or a link that leads back
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [_listed(folder / name, folder) for name in sorted(names) if not name.startswith(".")]
    return files, errors


def _listed(path: Path, folder: Path | None) -> Listed:
    try:
        record = formats.identify(path) if path.is_file() else None
    except (RegraftError, OSError) as error:
        return Listed(path, folder, is_stand_in=isinstance(error, RegraftError))
    return Listed(path, folder, record.name, record.graphs is not None) if record else Listed(path, folder)


def _grouped(files: list[Listed], writes_graphs: bool) -> Iterator[Group | Skipped]:
    """Formats with graphs choose first, since their weights may be in a file that another format reads."""
    paths = {file.path for file in files}
    listing = Listing([file for file in files if index_of(file.path) not in paths], writes_graphs)
    holds_graphs: dict[str, bool] = {}
    for record, reader in sorted(formats.readers(), key=lambda pair: pair[0].graphs is None):
        holds_graphs |= dict.fromkeys(reader.suffixes, record.graphs is not None)
        if reader.find_models:
            yield from reader.find_models(listing)
    for file in listing.files:
        path = file.path
        has_known_suffix = file.suffix in holds_graphs or (file.is_stand_in and file.suffix in _VAGUE_SUFFIXES)
        if not file.format and (archive := _ARCHIVE.fullmatch(path.name)):  # it may hold data, not a model
            is_named = file.folder is None
            yield Group(path, (path,), archive[1]) if is_named else Skipped(path, "an archive: name it to convert it")
        elif not (file.format or has_known_suffix):
            yield Skipped(path, "not a model")
        elif writes_graphs and not (file.holds_graphs or holds_graphs.get(file.suffix)):
            yield Skipped(path, "weights with no graph")
        else:
            yield Group(path, (path,), Path(path.name.removesuffix(".index.json")).stem)
