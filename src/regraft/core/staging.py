"""Outputs appear whole or not at all, and replace nothing but an older version of themselves.

Files are written into a hidden folder beside their destination, and moved into place when all are complete. A run
holds a lock in that folder for as long as it lives, so the next run can tell what a killed one left behind.
"""

import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from regraft.core import file_versions
from regraft.core.errors import RegraftError

PREFIX = ".regraft-"
_SETUP_SECONDS = 60  # a folder that is older, and holds no staged files, was abandoned while it was made or removed


@dataclass
class Stage:
    """`target` is the output as the user named it: a file, or the prefix of several."""

    target: Path
    inputs: tuple[Path, ...]
    folder: Path
    files: list[Path] = field(default_factory=list)
    stale: list[Path] = field(default_factory=list)

    def path(self, name: str | None = None, ours: Callable[[Path], bool] | None = None) -> Path:
        """Where to write, for now, the target or its neighbour `name`. Until the end it has the same base name.

        A neighbour whose name alone does not make it a part of the target needs `ours`, which tells whether a file of
        that name was written for this output.
        """
        final = self.target if name is None else self.target.with_name(name)
        check_output(final, self.inputs)
        if ours is not None and final.exists() and not ours(final):
            raise RegraftError(
                f"{final}: writing {self.target.name} would replace this file, which regraft did not write for it",
                "move that file away, or choose another name for the output",
            )
        if final not in self.files:
            self.files.append(final)
        return self.folder / "new" / final.name

    def remove(self, name: str) -> None:
        """Delete a part of the target's older version, if it is there, when the new version is put in place."""
        final = self.target.with_name(name)
        check_output(final, self.inputs)
        self.stale.append(final)


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.is_dir():
        raise RegraftError(
            f"{path}: the output is a folder", "name a file in it; `convert` writes a hub folder if the name ends in /"
        )
    if path.exists() and not path.is_file():
        raise RegraftError(f"{path}: the output is not a regular file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise RegraftError(f"{path}: the output is one of the inputs", "inputs are never changed: choose another name")


@contextmanager
def staged(target: Path, inputs: Iterable[Path] = ()) -> Iterator[Stage]:
    """Make missing folders, and take them back with everything else if the block fails."""
    inputs = tuple(inputs)
    check_output(target, inputs)
    made = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _hidden_folder(target) as folder:
            stage = Stage(target, inputs, folder)
            with file_versions.watching():  # what the writer reads back is about to move
                yield stage
            file_versions.check_watched()
            _publish(stage)
    except OSError as error:
        if error.filename is not None and Path(error.filename) in inputs:
            raise
        raise RegraftError(f"{target}: cannot be written: {error.strerror or error}", "nothing was changed") from error
    finally:
        for parent in made:
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def _hidden_folder(target: Path) -> Iterator[Path]:
    """Its name tells which output it is for, so that two runs never write one output at the same time."""
    prefix = f"{PREFIX}{zlib.crc32(os.fsencode(target.name)):08x}-"
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    try:
        with _locked(folder):
            (folder / "new").mkdir()
            if any(other != folder and other.name.startswith(prefix) for other in clear_abandoned(target.parent)):
                raise RegraftError(f"{target}: another run of regraft is writing it", "wait for that one to end")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned(parent: Path) -> list[Path]:
    """Remove what killed runs left in a folder, and return the hidden folders of those that still run."""
    return [folder for folder in parent.glob(f"{PREFIX}*") if _clear_unless_running(folder)]


def _locked(folder: Path) -> AbstractContextManager[object]:
    """Entering raises TimeoutError if another run holds the lock."""
    import filelock

    return filelock.FileLock(folder / "lock", timeout=0)


def _clear_unless_running(folder: Path) -> bool:
    """Whether the run that made `folder` is still alive."""
    try:
        if not (folder / "new").is_dir():
            if (folder / "lock").exists() and time.time() - folder.stat().st_mtime > _SETUP_SECONDS:
                shutil.rmtree(folder)
            return False
        with _locked(folder):
            _mend(folder)
            shutil.rmtree(folder / "new")
        shutil.rmtree(folder)
    except TimeoutError:
        return True
    except OSError:  # it has just ended, or it is another user's
        pass
    return False


def _mend(folder: Path) -> None:
    """A run that was killed among its renames is undone if it was still moving old files away, or else finished."""
    waiting = folder / ("new" if (folder / "replaced").exists() else "old")
    for file in waiting.glob("*"):
        if not (folder.parent / file.name).exists():
            file.replace(folder.parent / file.name)


def _publish(stage: Stage) -> None:
    new = stage.folder / "new"
    for final in filter(Path.exists, stage.files):
        _copy_access(final, new / final.name)
    if len(stage.files) == 1 and not stage.stale:
        (new / stage.files[0].name).replace(stage.files[0])
        return
    # Several renames are not atomic together, so the older files are kept until the last one is done.
    old = stage.folder / "old"
    old.mkdir()
    try:
        for final in filter(Path.exists, (*stage.files, *stage.stale)):
            final.replace(old / final.name)
        (stage.folder / "replaced").touch()
        for final in stage.files:
            (new / final.name).replace(final)
    except BaseException:
        for final in stage.files:
            if not (new / final.name).exists():
                final.unlink(missing_ok=True)
        for kept in old.iterdir():
            kept.replace(stage.target.with_name(kept.name))
        raise


def _copy_access(old: Path, new: Path) -> None:
    """A file that was private stays so. Only some users may give a file its owner, and some file systems have none."""
    status = old.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(new, *owner)
    with suppress(OSError):
        shutil.copymode(old, new)
