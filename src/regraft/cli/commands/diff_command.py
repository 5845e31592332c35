from collections.abc import Iterator
from typing import Any

import click

from regraft.api.diff import Difference, diff
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.comparing.files.tensor_differences import TensorPair
from regraft.core.dtypes import dtype_name
from regraft.core.errors import some
from regraft.core.text import number, shape_text, table

SHOWN = 50  # of each kind of difference; --json lists all


@click.command("diff")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@click.option("--tolerance", type=float, default=0.0, metavar="SHARE", help=options.TOLERANCE)
@click.option("--atol", type=float, default=0.0, metavar="AMOUNT", help="Ignore this absolute error too.")
@click.option("--rename", metavar="OLD=NEW", multiple=True, help="First rename A's tensors, such as 'module.*=*'.")
@options.selection
@options.as_json
def command(a: str, b: str, as_json: bool, **given: Any) -> int:
    """Compare two sets of weights by name, in any formats.

    With no tolerance, values and dtypes must be equal. Metadata and plain values are compared if both formats have
    them, and layers if both sides are graphs. The exit status is 1 if they differ.

    \b
    Examples:
      regraft diff model.ckpt model.safetensors
      regraft diff model.pt half.safetensors --tolerance 1e-3
    """
    result = diff(a, b, **given)
    show(result, as_json, lambda found: _report(found, a, b))
    return 0 if result.same else 1


def _report(result: Difference, a: str, b: str) -> Iterator[str]:
    for path, names in ((a, result.only_in_a), (b, result.only_in_b)):
        if names:
            yield from (f"only in {path}:", *(f"  {name}" for name in some(names, SHOWN)), "")
    differing = sorted(
        (p for p in result.tensors if not p.agrees), key=lambda p: (p.error is not None, -(p.error or 0))
    )
    if differing:
        rows = [[p.name, _what(p), number(p.error), number(p.relative_error)] for p in differing]
        yield from (*some(table(["tensor", "differs in", "error", "relative"], rows, right=(2, 3)), SHOWN + 1), "")
    values = [[f"{pair.kind} {pair.name}", *_sides(pair.a, pair.b)] for pair in result.values]
    layers = [[pair.name, pair.part, *_sides(pair.a, pair.b)] for pair in result.layers]
    for heading, rows in ((["besides tensors", a, b], values), (["layer", "differs in", a, b], layers)):
        if rows:
            yield from (*some(table(heading, rows), SHOWN + 1), "")
    yield result.headline


def _sides(*texts: str | None) -> list[str]:
    return ["(none)" if text is None else text for text in texts]


def _what(pair: TensorPair) -> str:
    parts = ["values"] if pair.status == "values" else []
    if pair.status == "shape":
        parts.append(f"shape {' and '.join(map(shape_text, pair.shapes))}")
    if pair.dtypes[0] != pair.dtypes[1]:
        parts.append(f"dtype {' and '.join(map(dtype_name, pair.dtypes))}")
    return ", ".join(parts)
