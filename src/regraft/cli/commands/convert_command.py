from typing import Any

import click

from regraft.api.converting import convert
from regraft.cli import options
from regraft.cli.conversions import report_conversion
from regraft.cli.terminal import show


@click.command("convert")
@options.model
@click.option("-o", "--output", metavar="OUT", required=True, type=options.PATH, help="Its extension picks the format.")
@click.option(
    "--to", metavar="FORMAT", help="onnx, samediff, torch-source, torch, safetensors, npz, npy, tf-checkpoint."
)
@click.option("--recipe", metavar="NAME|FILE", type=options.PATH, help="Port the weights; see `regraft recipes`.")
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Change one of the recipe's settings.")
@click.option(
    "--like", metavar="TARGET", multiple=True, type=options.PATH, help="Weights whose names and shapes to fit."
)
@options.selection
@click.option("--rename", metavar="OLD=NEW", multiple=True, help="Rename what matches, such as 'module.*=*'.")
@click.option("--dtype", metavar="TYPE", help="Cast floating-point weights, such as to float16 or bfloat16.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="For random values, in place of the recipe's.")
@options.fetch
@options.shape
@options.preprocessing
@click.option("--shard-size", metavar="SIZE", help="Split safetensors into files of at most this size, such as 2GB.")
@click.option("--verify", is_flag=True, help="Read the output back, and keep it only if it agrees with the source.")
@click.option("--dry-run", is_flag=True, help="Check and show what would be done, and write nothing.")
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Write a model's graph or its weights in another format.

    \b
    Examples:
      regraft convert deploy.prototxt net.caffemodel -o net.onnx
      regraft convert model.ckpt -o model.safetensors
      regraft convert model.ckpt --recipe port.toml --like fresh.pt -o ported.pt
    """
    show(convert(*paths, **given), as_json, report_conversion)
