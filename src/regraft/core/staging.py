"""Outputs appear whole or not at all, and never replace an input.

Files are written into a hidden folder beside their destination, and moved into place when all are complete.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from regraft.core.errors import RegraftError

PREFIX = ".regraft-"


@dataclass
class Stage:
    """`target` is the output as the user named it: a file, or the prefix of several."""

    target: Path
    inputs: tuple[Path, ...]
    folder: Path
    files: list[Path] = field(default_factory=list)

    def path(self, name: str | None = None) -> Path:
        """Where to write, for now, the target or its neighbour `name`. Until the end it has the same base name."""
        final = self.target if name is None else self.target.with_name(name)
        check_output(final, self.inputs)
        if final not in self.files:
            self.files.append(final)
        return self.folder / "new" / final.name


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.is_dir():
        raise RegraftError(f"{path}: the output is a folder", "name a file in it")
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
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=target.parent))
        try:
            (folder / "new").mkdir()
            stage = Stage(target, inputs, folder)
            yield stage
            _publish(stage)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        if error.filename is not None and Path(error.filename) in inputs:
            raise
        raise RegraftError(f"{target}: cannot be written: {error.strerror or error}", "nothing was changed") from error
    finally:
        for parent in made:
            with suppress(OSError):
                parent.rmdir()


def _publish(stage: Stage) -> None:
    new, old = stage.folder / "new", stage.folder / "old"
    if len(stage.files) == 1:
        (new / stage.files[0].name).replace(stage.files[0])
        return
    # Several renames are not atomic together, so the older files are kept until the last one is done.
    old.mkdir()
    try:
        for final in stage.files:
            if final.exists():
                final.replace(old / final.name)
        for final in stage.files:
            (new / final.name).replace(final)
    except BaseException:
        for final in stage.files:
            if (old / final.name).exists():
                (old / final.name).replace(final)
            elif not (new / final.name).exists():
                final.unlink(missing_ok=True)
        raise
