import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

from regraft.api.inspect import GraphInfo, Inspection, LayerInfo, TensorInfo, inspect
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.core.dtypes import dtype_name
from regraft.core.errors import some
from regraft.core.repeats import folded
from regraft.core.request import TensorSpec
from regraft.core.text import bytes_text, counted, number, printable, shape_text, shortened, table

SCREEN_ROWS, SCREEN_WIDTH = 50, 120  # what a large model is fitted into, unless --all is given
_FEWEST_ROWS = 20  # of a table, however long the summary above it is


@click.command("inspect")
@options.model
@click.option("--tensor", metavar="NAME", multiple=True, help="Print this tensor's values.")
@click.option("--stats", is_flag=True, help="Give each tensor's range, mean, deviation, NaNs and infinities.")
@click.option("--all", is_flag=True, help="List every layer and tensor, with its whole name.")
@options.fetch
@options.shape
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Show what a model holds, and whether it can run.

    \b
    Examples:
      regraft inspect deploy.prototxt net.caffemodel
      regraft inspect model.ckpt --stats
    """
    whole = given["all"] or given["stats"] or bool(given["tensor"])
    show(inspect(*paths, **given), as_json, lambda result: _report(result, whole))


def _report(result: Inspection, whole: bool) -> Iterator[str]:
    graph = result.graph
    rows = [("format", result.format), *((key, text[:200]) for key, text in result.facts.items())]
    for kind, total in result.totals.items():
        sizes = f"{counted(total.tensors, 'tensor')}, {counted(total.values, 'value')}, {bytes_text(total.bytes)}"
        rows.append(("weights" if kind == "weight" else kind, sizes))
    summary = table(None, [*rows, *(_summary(graph) if graph else ())])
    listings = [_layers(graph.layers)] if graph and graph.layers else []
    listings += [_tensors(result.tensors)] if result.tensors else []
    lines = [line for listing in listings for line in ("", *listing.lines())]
    yield from summary
    if not whole and lines and (len(summary) + len(lines) > SCREEN_ROWS or max(map(len, lines)) > SCREEN_WIDTH):
        lines = ["", *listings[0].fitted(max(_FEWEST_ROWS, SCREEN_ROWS - len(summary) - 4))]
        lines.append("(--all lists every layer and tensor)" if len(listings) > 1 else "(--all lists each one in full)")
    yield from lines
    for tensor in result.tensors:
        if tensor.values is not None:
            yield from ("", f"{tensor.name} =", *np.array2string(tensor.values, 110).split("\n"))


def _summary(graph: GraphInfo) -> Iterator[tuple[str, str]]:
    yield from _specs("input", graph.inputs)
    yield from _specs("optional input", graph.optional_inputs)
    yield from _specs("output", graph.outputs)
    counts = ", ".join(f"{op}*{count}" for op, count in graph.ops.items())
    for index, line in enumerate(textwrap.wrap(counts, 96, break_long_words=False)):
        yield "" if index else "ops", line.replace("*", " ")
    yield "can run", "yes" if graph.runnable else "no"
    for blocker in graph.blockers:
        yield "", f"{blocker.op} ({', '.join(some(blocker.nodes, 3))}): {blocker.reason}"
        yield "", f"  {blocker.remedy}"
    yield from (("", line) for line in graph.problem)


def _specs(label: str, specs: Mapping[str, TensorSpec]) -> Iterator[tuple[str, str]]:
    described = (
        name if spec.dtype is None else f"{name}  {dtype_name(spec.dtype)} {shape_text(spec.shape)}"
        for name, spec in specs.items()
    )
    return ((label, line) for line in some(described, 20))


@dataclass(frozen=True)
class _Listing:
    header: list[str]
    rows: list[list[str]]
    right: Sequence[int]

    def lines(self) -> list[str]:
        return table(self.header, self.rows, self.right)

    def fitted(self, height: int) -> list[str]:
        """With repeated blocks folded, and then without the middle rows and the middles of long names."""
        rows = folded(self.rows) if len(self.rows) > height else [[*row, ""] for row in self.rows]
        if len(rows) > height:
            half = (height - 1) // 2
            gap = [f"... {len(rows) - 2 * half:,} more rows", *[""] * len(self.header)]
            rows = [*rows[:half], gap, *rows[-half:]]
        header = [*self.header, ""]
        room = SCREEN_WIDTH - max(map(len, table(["", *header[1:]], (["", *row[1:]] for row in rows))))
        return table(header, ([shortened(printable(row[0]), max(room, 30)), *row[1:]] for row in rows), self.right)


def _layers(layers: list[LayerInfo]) -> _Listing:
    rows = [[x.name, x.type, shape_text(x.shape), f"{x.parameters:,}" if x.parameters else ""] for x in layers]
    return _Listing(["layer", "type", "output", "weights"], rows, (3,))


def _tensors(tensors: list[TensorInfo]) -> _Listing:
    header = ["tensor", "dtype", "shape"]
    names = {dtype: dtype_name(dtype) for dtype in {tensor.dtype for tensor in tensors}}
    rows = [[tensor.name, names[tensor.dtype], shape_text(tensor.shape)] for tensor in tensors]
    if any(tensor.stats for tensor in tensors):
        header += ["min", "max", "mean", "std", "NaNs", "infinities"]
        for row, s in zip(rows, (tensor.stats for tensor in tensors), strict=True):
            row += [*map(number, (s.min, s.max, s.mean, s.std)), str(s.nans), str(s.infinities)] if s else ["-"] * 6
    marked = [[*row, "" if tensor.kind == "weight" else tensor.kind] for row, tensor in zip(rows, tensors, strict=True)]
    return _Listing([*header, ""], marked, range(3, len(header)))
