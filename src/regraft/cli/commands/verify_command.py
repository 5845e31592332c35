import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import click

from regraft.api.verify import Verdict, verify
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.comparing.findings import Fault, error_text, headline, is_at, layer_text, proof_text
from regraft.core.text import counted, shape_text, table

BEFORE, AFTER = 3, 2  # layers shown around each fault
WORST = 5  # layers listed of a quantised port


@click.command("verify")
@options.model
@click.option(
    "--against",
    metavar="PORT",
    multiple=True,
    required=True,
    type=options.PATH,
    help="The port: a model (once for each of its files), net.py[:NAME], or an .npz of its activations.",
)
@options.inputs
@options.shape
@options.fetch
@click.option("--html", metavar="FILE", type=options.PATH, help="Also write the report as one self-contained page.")
@click.option("--all", is_flag=True, help="List every paired layer, and every input that was tried.")
@click.option("--tolerance", type=float, metavar="SHARE", help=options.TOLERANCE)
@click.option("--time-first", is_flag=True, help="The port is meant to take (time, batch, ...).")
@options.preprocessing
@options.provider
@options.seed
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Find each wrong layer of a port, its cause and the fix.

    Both models run on the same input: seeded noise, unless you give one. The exit status is 0 if they agree, 1 if they
    differ, and 2 if there is no evidence either way. Either may be PyTorch source, which is then run: net.py:NAME is a
    class or a function that returns the module, and net.py alone means its load().

    \b
    Examples:
      regraft verify model.pb --against port.onnx
      regraft verify model.pb --against net.py:Net --against ported.safetensors
      regraft verify deploy.prototxt net.caffemodel --against activations.npz --html report.html
    """
    with redirect_stdout(sys.stderr):  # what the user's own code prints is no part of the report
        verdict = verify(*paths, **given)
    show(verdict, as_json, partial(report, everything=given["all"]))
    return 0 if verdict.agrees else 1


def report(verdict: Verdict, everything: bool = False) -> Iterator[str]:
    if verdict.faults or everything:
        yield from (*_layers(verdict, everything), "")
    if verdict.losses:
        yield from (*_losses(verdict, everything), "")
    yield from findings_report(verdict, everything)


def findings_report(verdict: Verdict, everything: bool = False) -> Iterator[str]:
    """The verdict in words, with each fault."""
    yield headline(verdict)
    for number, fault in enumerate(verdict.faults, 1):
        if number > 1:
            first = fault.first
            error = "" if first.error is None else f", error {error_text(first.error)}"
            place = f"{layer_text(first.source, first.source_layer)} (port: {first.port_layer})"
            yield f"difference {number} of {len(verdict.faults)}: {place}{error}"
        yield from _fault(fault, alone=len(verdict.faults) == 1)
    yield f"  input  {verdict.input}"
    if everything:
        yield from (f"  tried  {told}" for told in verdict.tried)
    elif len(verdict.tried) > 1:
        yield f"  tried  the outputs agree on {counted(len(verdict.tried), 'input')} (--all lists them)"
    if verdict.html:
        yield f"  page   {verdict.html}"


def _fault(fault: Fault, alone: bool) -> Iterator[str]:
    cause = fault.cause
    yield f"  cause  {cause.kind}: {cause.finding}"
    yield f"  where  {fault.first.where}"
    yield f"  fix    {cause.fix}"
    if cause.error is not None:
        rest = "; verify again after the fix" if alone and not cause.only else ""
        yield f"  proof  {proof_text(cause)}{rest}"


def _layers(verdict: Verdict, everything: bool) -> Iterator[str]:
    numbers = [next((n for n, x in enumerate(verdict.faults, 1) if is_at(x, pair)), 0) for pair in verdict.layers]
    marks = ["" if not number else "<- first" if number == 1 else f"<- difference {number}" for number in numbers]
    rows = [
        [layer_text(x.source, x.source_layer), x.type, shape_text(x.shape), x.port, error_text(x.error), mark]
        for x, mark in zip(verdict.layers, marks, strict=True)
    ]
    shown = range(len(rows)) if everything else _around_faults(numbers)
    lines: list[list[str]] = []
    for at in shown:
        if lines and at - 1 not in shown:
            lines.append(["...", "", "", "", "", ""])
        lines.append(rows[at])
    yield from table(["source", "type", "shape", "port", "error", ""], lines, right=(4,))
    if len(shown) < len(rows):
        yield f"(--all lists {counted(len(rows) - len(shown), 'more pair')})"


def _around_faults(numbers: list[int]) -> list[int]:
    marked = [at for at, number in enumerate(numbers) if number] or [0]
    return [at for at in range(len(numbers)) if any(-BEFORE <= at - fault <= AFTER for fault in marked)]


def _losses(verdict: Verdict, everything: bool) -> Iterator[str]:
    shown = verdict.losses if everything else verdict.losses[:WORST]
    rows = [[layer_text(x.source, x.source_layer), x.port_layer, f"{x.db:.1f} dB"] for x in shown]
    yield from table(["loses most to quantisation", "port", "signal to noise"], rows, right=(2,))
    if len(shown) < len(verdict.losses):
        yield f"(--all lists {counted(len(verdict.losses) - len(shown), 'more layer')})"
