from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from regraft.api.verifying import Verdict, verify
from regraft.cli import options
from regraft.cli.terminal import show, table
from regraft.comparing.findings import error_text, headline, is_first, layer_text
from regraft.core.text import counted, shape_text

BEFORE, AFTER = 3, 2  # layers shown around the first difference


@click.command("verify")
@options.model
@click.option(
    "--against",
    metavar="PORT",
    multiple=True,
    required=True,
    type=options.PATH,
    help="The port: a model (once for each of its files), or an .npz of its activations.",
)
@options.inputs
@options.shape
@options.fetch
@click.option("--html", metavar="FILE", type=options.PATH, help="Also write the report as one self-contained page.")
@click.option("--all", is_flag=True, help="List every paired layer.")
@click.option("--tolerance", type=float, metavar="SHARE", help=options.TOLERANCE)
@options.preprocessing
@options.provider
@options.seed
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Find the first wrong layer of a port, its cause and the fix.

    Both models run on the same input: seeded noise, unless you give one. The exit status is 0 if they agree, 1 if they
    differ, and 2 if there is no evidence either way.

    \b
    Examples:
      regraft verify model.pb --against port.onnx
      regraft verify deploy.prototxt net.caffemodel --against activations.npz --html report.html
    """
    verdict = verify(*paths, **given)
    show(verdict, as_json, partial(report, everything=given["all"]))
    return 0 if verdict.agrees else 1


def report(verdict: Verdict, everything: bool = False) -> Iterator[str]:
    first, cause = verdict.first, verdict.cause
    if first or everything:
        yield from (*_table(verdict, everything), "")
    yield headline(verdict)
    if first and cause:
        yield f"  cause  {cause.kind}: {cause.finding}"
        yield f"  where  {first.where}"
        yield f"  fix    {cause.fix}"
        if cause.error is not None:
            rest = ", and so do the outputs" if cause.only else "; verify again after the fix"
            yield f"  proof  with that allowed for, the layer agrees to {error_text(cause.error)}{rest}"
    yield f"  input  {verdict.input}"
    if verdict.html:
        yield f"  page   {verdict.html}"


def _table(verdict: Verdict, everything: bool) -> Iterator[str]:
    marks = ["<- first" if is_first(verdict, pair) else "" for pair in verdict.layers]
    rows = [
        [layer_text(x.source, x.source_layer), x.type, shape_text(x.shape), x.port, error_text(x.error), mark]
        for x, mark in zip(verdict.layers, marks, strict=True)
    ]
    at = next((place for place, mark in enumerate(marks) if mark), 0)
    shown = rows if everything else rows[max(0, at - BEFORE) : at + AFTER + 1]
    yield from table(["source", "type", "shape", "port", "error", ""], shown, right=(4,))
    if len(shown) < len(rows):
        yield f"(--all lists {counted(len(rows) - len(shown), 'more pair')})"
