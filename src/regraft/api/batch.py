"""`regraft batch`."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePath

from numpy.typing import DTypeLike

import regraft
from regraft import formats
from regraft.api.arguments import (
    Pairs,
    PathLike,
    Several,
    byte_count,
    dtype_text,
    ends_in_slash,
    path_of,
    paths_of,
    renames_of,
)
from regraft.api.conversion import format_of, output_suffixes
from regraft.api.deployment import check_deployment
from regraft.api.entry_point import entry_point
from regraft.batching import model_finder
from regraft.batching.jobs import Found, Job, Outcome, distinct_names
from regraft.batching.journal import Journal
from regraft.batching.manifest import read_manifest
from regraft.batching.workers import Limits, run_locally
from regraft.core import progress, staging
from regraft.core.errors import RegraftError, some
from regraft.core.file_listing import Skipped
from regraft.core.result import Result
from regraft.core.summary import Summary
from regraft.formats.record import GraphWriter, WeightWriter

REPORT = "batch-report.json"

Outcomes = Generator[tuple[Job, Outcome], None, None]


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

    @property
    def counts(self) -> str:
        return (
            f"{self.converted} converted, {self.unchanged} unchanged, {self.failed} failed, {len(self.skipped)} skipped"
        )

    def summary(self) -> Summary:
        entries = sorted(self.models, key=lambda entry: entry.status != "failed")
        rows = [(entry.paths[-1], entry.status, " ".join(entry.message[:1])) for entry in entries]
        return Summary([self.counts], ("model", "status", ""), rows)


@entry_point
def batch(
    *paths: PathLike,
    output: PathLike,
    to: str | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    timeout: float = 3600,
    memory: int | str | None = None,
    verify: bool = False,
    dtype: DTypeLike | None = None,
    opset: int | None = None,
    layout: str | None = None,
    fold: bool = False,
    rename: Pairs = None,
    plugin: Several[PathLike] = None,
) -> Batch:
    """Convert every model in folders or TOML manifests. A model that fails is reported in the result, not raised.

    paths      folders, model files or manifests.
    output     the folder that mirrors the input tree.
    jobs       how many local processes to use.
    scheduler  the address of a Dask cluster to use instead.
    timeout    the limit for each model, in seconds.
    memory     the limit for each model, such as "8GB".

    `to`, `verify`, `dtype`, `opset`, `layout`, `fold`, `rename` and `plugin` are as in `convert`.
    """
    folder = path_of(output)
    if jobs < 1 or not 0 < timeout < 1e9:
        raise RegraftError("--jobs and --timeout must be positive")
    if memory is not None and sys.platform == "win32":
        raise RegraftError("--memory cannot be enforced on Windows")
    check_deployment(opset, layout)
    limits = Limits("regraft.api.batch_child", timeout, None if memory is None else byte_count(memory, "memory"))
    plugins = [str(path.absolute()) for path in paths_of(plugin)]
    shared: dict[str, object] = {"to": to, "verify": verify, "dtype": dtype_text(dtype), "plugin": plugins}
    shared |= {"opset": opset, "layout": layout, "fold": fold, "rename": renames_of(rename)}
    models, skipped = _find(paths_of(paths), folder, to)
    targets, work = _plan(models, folder, {key: value for key, value in shared.items() if value})
    problems = {job.output: model.problem for model, job in zip(models, work, strict=True) if model.problem}
    outcomes = _convert_all(work, problems, folder, partial(_run, limits=limits, count=jobs, scheduler=scheduler))
    entries = [
        Entry(list(model.paths), target, outcome.status, list(outcome.message), outcome.seconds)
        for model, target, outcome in zip(models, targets, outcomes, strict=True)
    ]
    counts = Counter(entry.status for entry in entries)
    result = Batch(counts["converted"], counts["unchanged"], counts["failed"], entries, skipped, folder / REPORT)
    with staging.staged(result.report) as stage:
        stage.path().write_text(json.dumps(result.to_dict(), indent=1) + "\n", "ascii")
    return result


def _convert_all(
    work: Sequence[Job], problems: Mapping[str, str], folder: Path, run: Callable[[Sequence[Job]], Outcomes]
) -> list[Outcome]:
    """Only the jobs are run that no earlier batch has done, and whose output has none of the `problems`."""
    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(folder, regraft.__version__)
    outcomes = {job.output: earlier for job in work if (earlier := journal.earlier(job))}
    outcomes |= {output: Outcome("failed", [problem]) for output, problem in problems.items()}
    left = [job for job in work if job.output not in outcomes]
    try:
        with progress.task("converting", len(left)) as advance, closing(run(left)) as done:
            for job, outcome in done:
                outcomes[job.output] = outcome
                if outcome.status == "converted":
                    journal.record(job, outcome)
                advance(1)
    finally:
        # A killed process cannot tidy up after itself.
        for parent in {Path(job.output) if ends_in_slash(job.output) else Path(job.output).parent for job in work}:
            staging.clear_abandoned(parent)
    return [outcomes[job.output] for job in work]


def _find(paths: Sequence[Path], folder: Path, to: str | None) -> tuple[list[Found], list[Skipped]]:
    if not paths:
        raise RegraftError("no folder, model or manifest was given")
    roots = [path for path in paths if path.is_dir()]
    manifests = [path for path in paths if path.suffix.lower() == ".toml" and path not in roots]
    for path in paths:
        _check_input(path, path in manifests, folder, to)
    writes_graphs = to in formats.writer_names(GraphWriter)
    found: list[Found | Skipped] = []
    for root in roots:
        place = PurePath(root.resolve().name if len(paths) > 1 else "")
        found += model_finder.search(root, place, writes_graphs, leave_out=folder)
    found += model_finder.named([path for path in paths if path not in roots + manifests], writes_graphs)
    found += chain.from_iterable(map(read_manifest, manifests))
    skipped = [each for each in found if isinstance(each, Skipped)]
    if len(skipped) == len(found):
        reasons = (f"{each.path}: {each.reason}" for each in skipped)
        raise RegraftError(f"no model was found in {', '.join(map(str, paths))}", *some(reasons))
    return [each for each in found if isinstance(each, Found)], skipped


def _check_input(path: Path, is_manifest: bool, folder: Path, to: str | None) -> None:
    if not path.exists():
        raise RegraftError(f"{path}: no such file or folder")
    if not is_manifest and to is None:
        raise RegraftError("--to must name the format to write")
    if not is_manifest and path.resolve().is_relative_to(folder.resolve()):
        raise RegraftError(f"{folder}: the output folder holds the input {path}", "choose a folder of its own")


def _plan(models: Sequence[Found], folder: Path, shared: Mapping[str, object]) -> tuple[list[Path], list[Job]]:
    inputs = {path.resolve() for model in models for path in model.paths}
    taken: set[str] = set()
    suffixes = output_suffixes()
    targets, jobs = [], []
    for model, name in zip(models, distinct_names(models), strict=True):
        options = {**shared, **model.options}
        output = options.pop("output", None)
        if output is None:
            output = _mirrored(model, name, options.get("to"))
        elif "to" not in model.options and (ends_in_slash(output) or PurePath(output).suffix.lower() in suffixes):
            options.pop("to", None)  # a model's own output says more than the whole batch's --to
        target, slash = folder / output, os.sep if ends_in_slash(output) else ""
        writer = None if slash else formats.writer(options.get("to") or format_of(target))
        for path in (target, *map(target.with_suffix, writer.companions if isinstance(writer, GraphWriter) else ())):
            if str(path).casefold() in taken or path.resolve() in inputs:
                raise RegraftError(f"{path} would be written over another model", "give each its own `output`")
            taken.add(str(path).casefold())
        targets.append(target)
        jobs.append(Job([str(path.absolute()) for path in model.paths], f"{target.absolute()}{slash}", options))
    return targets, jobs


def _mirrored(model: Found, name: PurePath, to: str | None) -> str:
    """The output of a model that has none of its own, within the output folder."""
    if to is None:
        raise RegraftError(f"{model.paths[-1]}: no format is given for it", "add --to, or its own `to` or `output`")
    writer = formats.writer(to)
    stem = name / "model" if isinstance(writer, WeightWriter) and writer.needs_folder else name
    return f"{stem}{writer.suffixes[0]}"


def _run(jobs: Sequence[Job], limits: Limits, count: int, scheduler: str | None) -> Outcomes:
    if scheduler is None:
        yield from run_locally(jobs, limits, count)
    elif jobs:
        from regraft.batching.cluster import run_on_cluster

        yield from run_on_cluster(jobs, limits, scheduler)
