from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from regraft.api.verifying import Verdict, verify
from regraft.cli import options
from regraft.cli.terminal import show, table
from regraft.comparing.findings import Pair, error_text, headline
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
@click.option("--all", "everything", is_flag=True, help="List every paired layer.")
@click.option("--tolerance", type=float, metavar="SHARE", help="Ignore errors below this share of the largest value.")
@options.preprocessing
@options.provider
@options.seed
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, everything: bool, **given: Any) -> int:
    """Find the first wrong layer of a port, its cause and the fix.

    Both models run on the same input: seeded noise, unless you give one. The exit status is 0 if they agree, 1 if they
    differ, and 2 if there is no evidence either way.

    \b
    Examples:
      regraft verify model.pb --against port.onnx
      regraft verify deploy.prototxt net.caffemodel --against activations.npz --html report.html
    """
    verdict = verify(*paths, **given)
    show(verdict, as_json, partial(report, everything=everything))
    return 0 if verdict.agrees else 1


def report(verdict: Verdict, everything: bool = False) -> Iterator[str]:
    layers = verdict.layers
    if everything:
        yield from (*_table(layers), "")
    elif verdict.first:
        at = next(place for place, pair in enumerate(layers) if not pair.agrees and pair.port == verdict.first.port)
        start = max(0, at - BEFORE)
        yield from _table(layers[start : at + AFTER + 1])
        hidden = len(layers) - len(layers[start : at + AFTER + 1])
        yield from [f"(--all lists {counted(hidden, 'more pair')})"] * bool(hidden)
        yield ""
    yield headline(verdict)
    if verdict.first and (cause := verdict.cause):
        yield f"  cause  {cause.kind}: {cause.finding}"
        yield f"  where  {verdict.first.where}"
        yield f"  fix    {cause.fix}"
        if cause.error is not None:
            rest = ", and so do the outputs" if cause.only else "; run verify again for the rest"
            yield f"  proof  with that allowed for, the layer agrees to {error_text(cause.error)}{rest}"
    yield f"  input  {verdict.input}"
    if verdict.html:
        yield f"  page   {verdict.html}"


def _table(layers: list[Pair]) -> list[str]:
    rows = [
        [pair.source, shape_text(pair.shape), pair.port, error_text(pair.error), "" if pair.agrees else "differs"]
        for pair in layers
    ]
    return table(["source", "shape", "port", "error", ""], rows, right=(3,))
