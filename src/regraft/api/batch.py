"""`regraft batch`."""

import json
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import regraft
from regraft.api.arguments import PathLike, Several, byte_count, paths_of
from regraft.api.convert import SUFFIXES, format_of
from regraft.batching.jobs import Found, Job, Outcome, Skipped, distinct_names
from regraft.batching.journal import Journal
from regraft.batching.manifest import read_manifest
from regraft.batching.model_finder import Finder
from regraft.batching.workers import Terms, run_locally
from regraft.core import progress, staging
from regraft.core.errors import RegraftError, refusing_os_errors, some
from regraft.core.result import Result
from regraft.graph import export as exports

REPORT = "batch-report.json"


@dataclass(frozen=True)
class Entry:
    """`status` is "converted", "unchanged" or "failed". `message` is a failure's lines, or a conversion's notes."""

    paths: list[Path]
    output: Path
    status: str
    message: list[str]
    seconds: float


@dataclass(frozen=True)
class Batch(Result):
    converted: int
    unchanged: int
    failed: int
    models: list[Entry]
    skipped: list[Skipped]
    report: Path


@refusing_os_errors()
def batch(
    *paths: PathLike,
    output: PathLike,
    to: str | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    timeout: float = 3600,
    memory: int | str | None = None,
    verify: bool = False,
    dtype: str | None = None,
    plugin: Several[PathLike] = None,
) -> Batch:
    """Convert every model in folders or TOML manifests. A model that fails is reported in the result, not raised."""
    (folder,) = paths_of(output)
    if jobs < 1 or not 0 < timeout < 1e9:
        raise RegraftError("--jobs and --timeout must be positive")
    if memory is not None and sys.platform == "win32":
        raise RegraftError("--memory cannot be enforced on Windows")
    terms = Terms("regraft.api.batch_child", timeout, None if memory is None else byte_count(memory, "memory"))
    shared = {"to": to, "verify": verify, "dtype": dtype, "plugin": [str(p.absolute()) for p in paths_of(plugin)]}
    models, skipped = _find(paths_of(paths), folder, to)
    targets, work = _plan(models, folder, {key: value for key, value in shared.items() if value})

    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(folder, regraft.__version__)
    outcomes = {job.output: earlier for job in work if (earlier := journal.earlier(job))}
    outcomes |= {job.output: Outcome("failed", [m.problem]) for m, job in zip(models, work, strict=True) if m.problem}
    left = [job for job in work if job.output not in outcomes]
    try:
        with progress.task("converting", len(left)) as advance, closing(_run(left, terms, jobs, scheduler)) as done:
            for job, outcome in done:
                outcomes[job.output] = outcome
                if outcome.status == "converted":
                    journal.record(job, outcome)
                advance(1)
    finally:
        for parent in {target.parent for target in targets}:  # a killed process cannot tidy up after itself
            staging.clear_abandoned(parent)

    ended = [outcomes[job.output] for job in work]
    entries = [
        Entry(list(model.paths), target, outcome.status, list(outcome.message), outcome.seconds)
        for model, target, outcome in zip(models, targets, ended, strict=True)
    ]
    converted, unchanged, failed = (sum(o.status == s for o in ended) for s in ("converted", "unchanged", "failed"))
    result = Batch(converted, unchanged, failed, entries, skipped, folder / REPORT)
    with staging.staged(result.report) as stage:
        stage.path().write_text(json.dumps(result.to_dict(), indent=1) + "\n", "ascii")
    return result


def _find(paths: Sequence[Path], folder: Path, to: str | None) -> tuple[list[Found], list[Skipped]]:
    finder = Finder(to in exports.WRITERS, folder)
    roots = [path for path in paths if path.is_dir()]
    manifests = [path for path in paths if path.suffix.lower() == ".toml" and path not in roots]
    for path in paths:
        if not path.exists():
            raise RegraftError(f"{path}: no such file or folder")
        if path not in manifests and to is None:
            raise RegraftError("--to must name the format to write")
        if path not in manifests and path.resolve().is_relative_to(folder.resolve()):
            raise RegraftError(f"{folder}: the output folder holds the input {path}", "choose a folder of its own")
    for root in roots:
        finder.search(root, PurePath(root.resolve().name if len(paths) > 1 else ""))
    finder.take([path for path in paths if path not in roots and path not in manifests])
    models = [*finder.models, *(model for path in manifests for model in read_manifest(path))]
    if not models:
        reasons = (f"{skipped.path}: {skipped.reason}" for skipped in finder.skipped)
        raise RegraftError(f"no model was found in {', '.join(map(str, paths))}", *some(reasons))
    return models, finder.skipped


def _plan(models: Sequence[Found], folder: Path, shared: Mapping[str, Any]) -> tuple[list[Path], list[Job]]:
    suffixes = {to: suffix for suffix, to in reversed(SUFFIXES.items())}
    inputs = {path.resolve() for model in models for path in model.paths}
    targets: dict[str, Path] = {}
    jobs = []
    for model, name in zip(models, distinct_names(models), strict=True):
        options = {**shared, **model.options}
        if "output" in options:
            target = folder / options.pop("output")
            named = target.suffix.lower() in SUFFIXES and "to" not in model.options
            options["to"] = format_of(target, None if named else options.get("to"))
        elif "to" not in options:
            raise RegraftError(f"{model.paths[-1]}: no format is given for it", "add --to, or its own `to` or `output`")
        elif format_of(folder, options["to"]) == "tf-checkpoint":  # each needs a state file of its own
            target = folder / name / "model.ckpt"
        else:
            target = folder / f"{name}{suffixes[options['to']]}"
        beside = [target.with_suffix(".safetensors")] if options["to"] == "torch-source" else []
        for path in (target, *beside):
            if str(path).casefold() in targets or path.resolve() in inputs:
                raise RegraftError(f"{path} would be written over another model", "give each its own `output`")
            targets[str(path).casefold()] = target
        jobs.append(Job([str(path.absolute()) for path in model.paths], str(target.absolute()), options))
    return list(dict.fromkeys(targets.values())), jobs


def _run(
    jobs: Sequence[Job], terms: Terms, count: int, scheduler: str | None
) -> Generator[tuple[Job, Outcome], None, None]:
    if scheduler is None:
        yield from run_locally(jobs, terms, count)
    elif jobs:
        from regraft.batching.cluster import run_on_cluster

        yield from run_on_cluster(jobs, terms, scheduler)
