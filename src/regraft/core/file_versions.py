"""Notice a file that is replaced or rewritten while it is in use.

Values are read long after the header that says where they lie, so a changed file would give a mix of two models. Each
command watches the files that it opens, and looks at them again before it gives a result or publishes an output.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from regraft.core.errors import RegraftError


class FileVersion(NamedTuple):
    path: Path
    stamp: tuple[int, ...]


_WATCHED: ContextVar[set[FileVersion] | None] = ContextVar("watched", default=None)


def versions_of(paths: Iterable[Path]) -> frozenset[FileVersion]:
    return frozenset(FileVersion(path, _stamp(path)) for path in paths if path.is_file())


def watch(versions: Iterable[FileVersion]) -> None:
    if (watched := _WATCHED.get()) is not None:
        watched.update(versions)


def check_watched() -> None:
    for path, stamp in _WATCHED.get() or ():
        if _stamp(path) != stamp:
            raise RegraftError(f"{path}: the file has changed since it was opened", "open it again when it is complete")


@contextmanager
def watching(versions: Iterable[FileVersion] = ()) -> Iterator[set[FileVersion]]:
    """Refuse at the end if one of `versions`, or a file opened inside the block, has changed. Also a decorator."""
    watched = set(versions)
    token = _WATCHED.set(watched)
    try:
        yield watched
    except Exception:
        check_watched()  # a changed file looks damaged, but the change is the real cause
        raise
    else:
        check_watched()
    finally:
        _WATCHED.reset(token)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
