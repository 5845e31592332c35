"""Gather the parts of each checkpoint that `batch` has found, and give it its graph: a `.meta` or a `.pbtxt` file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from regraft.core.file_listing import Group, Listed, Listing, Skipped, doubt_between
from regraft.formats.tf_checkpoint.extras import FORMAT
from regraft.formats.tf_checkpoint.prefixes import STATE_FILE

_PART = re.compile(r"(.+?)(\.index|\.meta|\.data-\d{5}-of-\d{5}|-\d{5}-of-\d{5})", re.IGNORECASE)


def find_models(listing: Listing) -> Iterator[Group | Skipped]:
    checkpoints: dict[tuple[Path | None, Path], list[Path]] = defaultdict(list)
    for file in listing.take(_is_part):
        if file.path.name != STATE_FILE:
            part = _PART.fullmatch(file.path.name)
            checkpoints[file.folder, file.path.with_name(part[1]) if part else file.path].append(file.path)
    texts: dict[Path | None, list[Path]] = {folder: [] for folder, _ in checkpoints}
    for file in listing.take(lambda file: file.folder in texts and file.holds_graphs and file.suffix == ".pbtxt"):
        texts[file.folder].append(file.path)
    found = [_model(prefix, parts, texts[at], listing.writes_graphs) for (at, prefix), parts in checkpoints.items()]
    yield from found
    used = {path for model in found if isinstance(model, Group) for path in model.paths}
    unused = (path for paths in texts.values() for path in paths if path not in used)
    yield from (Skipped(path, "the checkpoints beside it are converted without it") for path in unused)


def _is_part(file: Listed) -> bool:
    named = _PART.fullmatch(file.path.name) is not None
    return file.format == FORMAT or (named and (file.holds_graphs or file.suffix != ".meta"))


def _model(prefix: Path, parts: list[Path], texts: list[Path], needs_graph: bool) -> Group | Skipped:
    metas = [path for path in parts if path.suffix.lower() == ".meta"]
    data = [path for path in parts if path not in metas][-1:]
    graphs = (metas or texts) if needs_graph or not data else []
    stem = re.sub(r"(?i)\.ckpt$", "", prefix.name)
    if needs_graph and not graphs:
        return Skipped(prefix, "a checkpoint with no .meta file to give its graph")
    if len(graphs) > 1:
        return Group(prefix, (prefix,), stem, doubt_between(graphs))
    return Group(prefix, (*graphs, *data), stem)
