from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from regraft.api.batch import Batch, batch
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.core.errors import some
from regraft.core.text import table


@click.command("batch")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=options.PATH, callback=options.expand_patterns
)
@click.option("-o", "--output", metavar="FOLDER", required=True, type=options.PATH, help="It mirrors the input tree.")
@click.option("--to", metavar="FORMAT", help="As for convert. A manifest may give each model its own.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Local processes.  [default: 1]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead.")
@click.option(
    "--timeout", type=float, default=3600, metavar="SECONDS", help="The limit for each model.  [default: 3600]"
)
@click.option("--memory", metavar="SIZE", help="The limit for each model, such as 8GB.")
@options.verify
@options.dtype
@options.deployment
@options.rename
@options.plugin
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Convert every model in folders, or in a TOML manifest.

    A second run redoes only what is missing or changed. The exit status is 2 if any model failed.

    \b
    Examples:
      regraft batch zoo -o converted --to onnx --jobs 4
      regraft batch models.toml -o converted --scheduler tcp://127.0.0.1:8786
    """
    result = batch(*paths, **given)
    show(result, as_json, _report)
    return 2 if result.failed else 0


def _report(result: Batch) -> Iterator[str]:
    rows = [
        [" + ".join([str(entry.paths[0]), *(path.name for path in entry.paths[1:])]), entry.status]
        + (["", ""] if entry.status == "failed" else [f"{entry.seconds:.1f}" if entry.seconds else "", entry.output])
        for entry in result.models
    ]
    yield from table(["model", "status", "seconds", "output"], rows, right=(2,))
    reasons = defaultdict(list)
    for skipped in result.skipped:
        reasons[skipped.reason].append(str(skipped.path))
    for reason, paths in reasons.items():
        yield from ("", f"skipped ({reason}):", *(f"  {path}" for path in some(paths)))
    for entry in result.models:
        if entry.message:
            label = "failed" if entry.status == "failed" else "note on"
            yield from ("", f"{label} {entry.paths[-1]}:", *(f"  {line}" for line in entry.message))
    yield from ("", f"{result.counts}; see {result.report}")
