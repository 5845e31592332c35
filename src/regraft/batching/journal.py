"""Remember what a batch has converted, so that the next run redoes only what is missing or changed.

A line is appended as each model finishes, so a kill loses nothing. A file counts as changed when its size or its time
of modification has.
"""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from regraft.batching.jobs import Job, Outcome

NAME = ".batch-journal"


class Journal:
    """`version` is regraft's: another release may convert differently."""

    def __init__(self, folder: Path, version: str) -> None:
        self._path, self._version = folder / NAME, version
        self._records: dict[str, Any] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError, KeyError, TypeError):  # a line that a kill cut short
                record = json.loads(line)
                self._records[record["job"]["output"]] = record

    def earlier(self, job: Job) -> Outcome | None:
        record = self._records.get(job.output)
        if record is None or (record["job"], record["version"]) != (asdict(job), self._version):
            return None
        if any(stamp(path) != old for path, old in record["stamps"].items()):
            return None
        return Outcome("unchanged", record["message"], record["written"])

    def record(self, job: Job, outcome: Outcome) -> None:
        stamps = {**outcome.read, **{path: stamp(path) for path in outcome.written}}
        record = {"job": asdict(job), "version": self._version, "stamps": stamps}
        with self._path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(record | {"message": outcome.message, "written": outcome.written}))


def stamp(path: str) -> list[int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]
