"""Group the Keras files that `batch` has found: unzipped archives, and a JSON with its weights."""

import re
from collections.abc import Iterator
from pathlib import Path

from regraft.core.file_listing import Group, Listed, Listing, Skipped
from regraft.core.file_pairing import paired
from regraft.core.source import Probe
from regraft.formats.keras.reading import ARCHIVE_FILES, is_config


def find_models(listing: Listing) -> Iterator[Group | Skipped]:
    yield from _unzipped_archives(listing)
    configs = [file.path for file in listing.take(lambda file: file.format == "keras" and is_config(Probe(file.path)))]
    folders = {config.parent for config in configs}

    def has_config(file: Listed) -> bool:
        return not folders.isdisjoint((file.path.parent, file.path.parent.parent)) and _is_weights(file)

    stems = {file.path: _stem(file.path) for file in listing.take(has_config)}
    yield from paired(configs, stems, "JSON", listing.writes_graphs, lambda config: ())
    if listing.writes_graphs:
        yield from (Skipped(file.path, "weights with no graph") for file in listing.take(_is_weights))


def _unzipped_archives(listing: Listing) -> Iterator[Group]:
    """A folder that holds the three files of an archive is one model."""
    paths = {file.path for file in listing.files if file.folder}
    candidates = {path.parent for path in paths if path.name == ARCHIVE_FILES[0]}
    folders = {folder for folder in candidates if all(folder / name in paths for name in ARCHIVE_FILES)}
    listing.take(lambda file: file.folder in folders and file.path.name in ARCHIVE_FILES)
    for folder in sorted(folders):
        yield Group(folder / ARCHIVE_FILES[0], (folder,), "model")


def _is_weights(file: Listed) -> bool:
    if file.format != "keras":
        return False
    head = Probe(file.path).head
    return not head.startswith(b"PK") and b"model_weights" not in head and b"model_config" not in head


def _stem(path: Path) -> str:
    return re.sub(r"(?i)(\.weights)?\.\w+$", "", path.name)
