from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from regraft.api.match import Match, match
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.core.errors import some
from regraft.core.text import counted

LISTED = 20


@click.command("match")
@options.model
@options.like(required=True)
@click.option("-o", "--output", metavar="RECIPE.toml", required=True, type=options.PATH, help="The recipe to write.")
@options.selection
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Work out a recipe from names, order and shapes.

    It lists what had to be guessed.

    \b
    Examples:
      regraft match model.ckpt --like fresh.pt -o port.toml
      regraft convert model.ckpt --recipe port.toml --like fresh.pt -o ported.pt
    """
    show(match(*paths, **given), as_json, _report)


def _report(result: Match) -> Iterator[str]:
    yield f"wrote {result.recipe}"
    yield result.counts
    guesses: dict[str, list[str]] = defaultdict(list)
    for pair in result.pairs:
        if pair.doubt:
            guesses[pair.doubt].append(f"{pair.target} <- {' + '.join(pair.sources)}")
    if guesses:
        yield from ("", "ambiguous: these are guesses, and are marked in the recipe")
    for doubt, lines in list(guesses.items())[:LISTED]:
        yield from (f"  {line}" for line in some(lines, 4))
        yield f"    {doubt}"
    if len(guesses) > LISTED:
        yield f"  and {len(guesses) - LISTED:,} more"
    weights = [name for name in result.unmatched if not name.endswith("num_batches_tracked")]
    if counters := len(result.unmatched) - len(weights):
        weights.append(f"{counted(counters, 'counter')} named num_batches_tracked, which inference does not use")
    for heading, names in (
        ("unmatched: these have no source, and keep the target's values", weights),
        ("unused: the target has no place for these", result.unused),
    ):
        if names:
            yield from ("", heading, *(f"  {name}" for name in some(names, LISTED)))
