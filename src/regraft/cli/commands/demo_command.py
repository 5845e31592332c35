from collections.abc import Iterator

import click

from regraft.api.demo import Demo, demo
from regraft.cli import options
from regraft.cli.commands import verify_command
from regraft.cli.terminal import show
from regraft.core.text import counted, shape_text


@click.command("demo")
@click.option("-o", "--output", metavar="FOLDER", type=options.PATH, help="Copy the model here, to try commands on.")
@options.as_json
def command(output: str | None, as_json: bool) -> None:
    """Convert, run and verify an embedded Caffe model.

    \b
    Examples:
      regraft demo
      regraft demo -o playground
    """
    show(demo(output=output), as_json, _report)


def _report(result: Demo) -> Iterator[str]:
    graph, weights = result.inspection.graph, result.inspection.totals["weight"].values
    assert graph is not None
    ends = (f"{name} {shape_text(spec.shape)}" for name, spec in (graph.inputs | graph.outputs).items())
    yield f"inspect  digits.caffemodel: {counted(len(graph.layers), 'layer')}, {weights:,} weights, {' to '.join(ends)}"
    yield "convert  to digits.onnx, with no Caffe installed"
    yield f"run      digit.png is a {result.top[0].label} ({result.top[0].value:.1%})"
    yield f"compare  all {len(result.errors)} blobs match Caffe's stored answer, to {max(result.errors.values()):.0e}"
    yield from (f"verify   a copy with a planted fault: {result.planted} is transposed", "")
    yield from verify_command.report(result.fault)
    if result.files:
        yield from ("", f"the model is in {result.files[0].parent}: {', '.join(path.name for path in result.files)}")
