import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import click
import numpy as np

from regraft.api.inspect import GraphInfo, Inspection, TensorInfo, inspect
from regraft.cli import options
from regraft.cli.terminal import number, show, table
from regraft.core.dtypes import dtype_name
from regraft.core.errors import some
from regraft.core.request import TensorSpec
from regraft.core.text import bytes_text, counted, shape_text

SHOWN_ROWS = 400  # of a graph's layers and tensors; a file of weights lists all


@click.command("inspect")
@options.model
@click.option("--tensor", metavar="NAME", multiple=True, help="Print this tensor's values.")
@click.option("--stats", is_flag=True, help="Give each tensor's range, mean, deviation, NaNs and infinities.")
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
    show(inspect(*paths, **given), as_json, _report)


def _report(result: Inspection) -> Iterator[str]:
    graph = result.graph
    rows = [("format", result.format), *((key, text[:200]) for key, text in result.facts.items())]
    for kind, total in result.totals.items():
        sizes = f"{counted(total.tensors, 'tensor')}, {counted(total.values, 'value')}, {bytes_text(total.bytes)}"
        rows.append(("weights" if kind == "weight" else kind, sizes))
    yield from table(None, [*rows, *(_summary(graph) if graph else ())])
    if graph and graph.layers:
        layers = (
            [x.name, x.type, shape_text(x.shape), f"{x.parameters:,}" if x.parameters else ""] for x in graph.layers
        )
        yield from ("", *_cut(table(["layer", "type", "output", "weights"], layers, right=(3,))))
    if result.tensors:
        lines = _tensors(result.tensors)
        yield from ("", *(_cut(lines) if graph and not any(tensor.stats for tensor in result.tensors) else lines))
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


def _tensors(tensors: list[TensorInfo]) -> list[str]:
    header = ["tensor", "dtype", "shape"]
    names = {dtype: dtype_name(dtype) for dtype in {tensor.dtype for tensor in tensors}}
    rows = [[tensor.name, names[tensor.dtype], shape_text(tensor.shape)] for tensor in tensors]
    if any(tensor.stats for tensor in tensors):
        header += ["min", "max", "mean", "std", "NaNs", "infinities"]
        for row, s in zip(rows, (tensor.stats for tensor in tensors), strict=True):
            row += [*map(number, (s.min, s.max, s.mean, s.std)), str(s.nans), str(s.infinities)] if s else ["-"] * 6
    marked = ([*row, "" if tensor.kind == "weight" else tensor.kind] for row, tensor in zip(rows, tensors, strict=True))
    return table([*header, ""], marked, right=range(3, len(header)))


def _cut(lines: list[str]) -> list[str]:
    hidden = len(lines) - SHOWN_ROWS
    half = SHOWN_ROWS // 2
    return lines if hidden <= 1 else [*lines[:half], f"... {hidden:,} more, which --json lists ...", *lines[-half:]]
