"""Every path in an HDF5 file. Through soft and hard links, one dataset or group may have several."""

from collections.abc import Iterator

import h5py

from regraft.core.errors import RegraftError
from regraft.wire.pickle_tensors import MAX_DEPTH, MAX_REPEATS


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
