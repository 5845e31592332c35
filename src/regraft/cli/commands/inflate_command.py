from typing import Any

import click

from regraft.api.inflate import inflate
from regraft.cli import options
from regraft.cli.conversions import report_conversion
from regraft.cli.terminal import show
from regraft.recipe.inflation import TIME_AXIS


@click.command("inflate")
@options.model
@options.output
@options.to(weights_only=True)
@click.option(
    "--depth",
    metavar="[SIZE=|PATTERN=]N",
    multiple=True,
    help="The depth of all kernels, or of some: 7x7=5, 'layer4.*=3'.  [default: as in --like, or the shorter side]",
)
@click.option(
    "--mode",
    type=click.Choice(["average", "center"]),
    default="average",
    show_default=True,
    help="Share the kernel out over time, or put it in the middle slice.",
)
@click.option("--layout", type=click.Choice(list(TIME_AXIS)), help="The kernels' layout, if the file does not show it.")
@options.like()
@options.selection
@options.rename
@options.writing
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Turn a 2-D CNN's kernels into 3-D ones, for video or volumes.

    \b
    Examples:
      regraft inflate resnet.safetensors -o resnet3d.safetensors
      regraft inflate resnet.safetensors --like fresh3d.pt --mode center -o resnet3d.pt
    """
    show(inflate(*paths, **given), as_json, report_conversion)
