"""Where a written graph came from. No time or folder is recorded, so the same source gives the same bytes."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import regraft
from regraft.api.opened_model import Opened
from regraft.core.tensor import read_range
from regraft.core.text import escaped
from regraft.graph.export import Deployment

if TYPE_CHECKING:
    from regraft.graph.passes.preprocessing import Preprocessing


@contextmanager
def provenance(
    opened: Opened, steps: "Preprocessing | None", deployment: Deployment
) -> Iterator[Callable[[], dict[str, str]]]:
    """The files are hashed in the background while the graph is built, and a refusal does not wait for that."""
    facts = {"regraft": regraft.__version__, "source_format": opened.source.format} | deployment.metadata()
    if opened.pins:
        facts["pinned"] = ", ".join(f"{name}={value.tolist()}" for name, value in opened.pins.items())
    if steps is not None:
        values = {"mean": steps.mean, "scale": steps.scale}
        told = [f"{flag} {v.tolist() if v.ndim < 2 else 'image'}" for flag, v in values.items() if v is not None]
        facts["preprocessing"] = ", ".join(["RGB to BGR"] * steps.bgr + told)
    unwanted = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        digests = pool.submit(_digests, opened.source.files, unwanted)
        try:
            yield lambda: facts | {"source_files": digests.result()}
        finally:
            unwanted.set()


def _digests(files: Sequence[Path], unwanted: threading.Event) -> str:
    lines = []
    for path in filter(Path.is_file, files):
        digest = hashlib.sha256()
        for chunk in read_range(path, 0, path.stat().st_size):
            if unwanted.is_set():
                return ""
            digest.update(chunk.data)
        lines.append(f"{escaped(path.name)} (sha256 {digest.hexdigest()})")
    return ", ".join(lines)
