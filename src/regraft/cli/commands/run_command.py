from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from regraft.api.run import Run, run
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.core.dtypes import dtype_name
from regraft.core.statistics import statistics
from regraft.core.tensor import Tensor
from regraft.core.text import number, shape_text, table

SHOWN_OUTPUTS = 4  # with more, only the table is printed


@click.command("run")
@options.model
@options.inputs
@click.option("--fill", type=click.Choice(["ones", "zeros", "random"]), help="Values for the inputs not given.")
@options.shape
@options.fetch
@click.option("--all", is_flag=True, help="Give every inner tensor too.")
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="List the K largest values of each row.")
@click.option("--labels", metavar="FILE", type=options.PATH, help="Names for --top, one a line.")
@click.option("--profile", is_flag=True, help="Time each layer of the source.")
@click.option("-o", "--output", metavar="OUT", type=options.PATH, help="Save the results: .npz, .npy, .txt or .png.")
@options.preprocessing
@options.provider
@options.seed
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Run a model. Any inner tensor can be fetched or fed.

    \b
    Examples:
      regraft run deploy.prototxt net.caffemodel --input cat.jpg --bgr --mean 104,117,123 --top 5
      regraft run model.pb --fill random --all -o tensors.npz
    """
    show(run(*paths, **given), as_json, _report)


def _report(result: Run) -> Iterator[str]:
    rows = []
    for name, array in result.outputs.items():
        stats = statistics(Tensor.of(array))
        figures = [number(figure) for figure in ((stats.min, stats.max, stats.mean) if stats else (None,) * 3)]
        odd = f"{stats.nans} NaN, {stats.infinities} infinite" if stats and stats.nans + stats.infinities else ""
        rows.append([name, dtype_name(array.dtype), shape_text(array.shape), *figures, odd])
    yield from table(["tensor", "dtype", "shape", "min", "max", "mean", ""], rows, right=(3, 4, 5))
    if len(result.outputs) <= SHOWN_OUTPUTS and result.output is None and len(result.top) <= len(result.outputs):
        for name, array in result.outputs.items():
            yield from ("", f"{name} =", *np.array2string(array, 110, 5, threshold=100, edgeitems=3).split("\n"))
    for ranking in result.top:
        yield from ("", f"top of {ranking.output}, {ranking.sample or f'row {ranking.row}'}")
        scores = ([score.index, number(score.value), score.label or ""] for score in ranking.scores)
        yield from table(["index", "value", ""], scores, right=(0, 1))
    if result.profile:
        total = sum(layer.seconds for layer in result.profile)
        times = [[t.name, t.type, f"{t.seconds * 1e3:.3f}", f"{t.seconds / (total or 1):.1%}"] for t in result.profile]
        yield ""
        yield from table(["layer", "type", "ms", "share"], [*times, ["total", "", f"{total * 1e3:.3f}", ""]], (2, 3))
    if result.output is not None:
        yield from ("", f"wrote {result.output}")
