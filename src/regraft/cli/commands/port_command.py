import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import click

from regraft.api.port import BY_STEPS, Port, port
from regraft.cli import options
from regraft.cli.commands import verify_command
from regraft.cli.terminal import show
from regraft.core.errors import some
from regraft.core.text import table

LISTED = 5


@click.command("port")
@options.model
@click.option(
    "--into", metavar="NET.py:NAME", required=True, type=options.PATH, help="Your class, or a function that makes it."
)
@options.output
@click.option("--save-recipe", metavar="FILE", type=options.PATH, help="Also write the mapping, for convert.")
@options.to(weights_only=True)
@options.inputs
@options.shape
@options.fetch
@click.option(
    "--inflate",
    type=click.Choice(["average", "center"]),
    help="How 2-D kernels become 3-D.  [default: average, or center if time is padded with zeros]",
)
@click.option("--frames", type=int, metavar="N", help="The length of the clip for a 3-D target.  [default: 8]")
@click.option("--html", metavar="FILE", type=options.PATH, help="Also write the proof as one self-contained page.")
@click.option("--all", is_flag=True, help="List every tensor.")
@click.option("--tolerance", type=float, metavar="SHARE", help=options.TOLERANCE)
@click.option("--time-first", is_flag=True, help="The target is meant to take (time, batch, ...).")
@options.preprocessing
@options.provider
@options.seed
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Move weights into your own PyTorch module, and prove it.

    The mapping is found by running both networks, so names and their order do not matter. The exit status is 0 if the
    module then agrees with the source. It is 1 if the module has a mistake, or a tensor that no input reached; the
    weights are written all the same.

    \b
    Examples:
      regraft port model.pb --into net.py:Net -o ported.pt
      regraft port old.py:Net old.pt --input x.npy --into net.py:Net -o ported.pt --save-recipe port.toml
    """
    with redirect_stdout(sys.stderr):  # what the user's own code prints is no part of the report
        result = port(*paths, **given)
    show(result, as_json, lambda result: report(result, given["all"]))
    return 0 if result.agrees else 1


def report(result: Port, everything: bool = False) -> Iterator[str]:
    if everything:
        rows = [[x.target, x.origin, x.transform, "guessed" * x.guessed] for x in result.tensors]
        yield from table(["tensor", "from", "steps", ""], rows)
    else:
        yield from table(BY_STEPS, result.by_steps(), right=(0,))
    yield ""
    yield f"wrote {' and '.join(str(path) for path in (result.output, result.recipe) if path)}"
    for meaning, names in result.remarks.items():
        yield f"{meaning}: {', '.join(names if everything else some(names, LISTED))}"
    yield from [result.doubt] if result.doubt else verify_command.findings_report(result)
