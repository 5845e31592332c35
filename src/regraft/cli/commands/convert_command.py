from typing import Any

import click

from regraft.api.convert import convert
from regraft.cli import options
from regraft.cli.conversions import report_conversion
from regraft.cli.terminal import show


@click.command("convert")
@options.model
@options.output
@options.to()
@click.option("--recipe", metavar="NAME|FILE", type=options.PATH, help="Port the weights; see `regraft recipes`.")
@click.option("--source", metavar="NAME=PATH", multiple=True, help="Another model that the recipe reads.")
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Change one of the recipe's settings.")
@options.like()
@options.selection
@options.rename
@options.dtype
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="For random values.  [default: the recipe's]")
@options.fetch
@options.shape
@options.preprocessing
@options.deployment
@options.writing
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Write a model's graph or its weights in another format.

    \b
    Examples:
      regraft convert deploy.prototxt net.caffemodel -o net.onnx
      regraft convert model.pb -o model.onnx --fold --layout nchw --opset 13
      regraft convert model.ckpt -o model.safetensors
      regraft convert model.ckpt --recipe port.toml --like fresh.pt -o ported.pt
    """
    show(convert(*paths, **given), as_json, report_conversion)
