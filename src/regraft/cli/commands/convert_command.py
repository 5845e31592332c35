from collections.abc import Iterator
from typing import Any

import click

from regraft.api.converting import Conversion, convert
from regraft.cli import options
from regraft.cli.terminal import show, table
from regraft.core.dtypes import dtype_name
from regraft.core.text import bytes_text, counted, shape_text


@click.command("convert")
@options.model
@click.option("-o", "--output", metavar="OUT", required=True, type=options.PATH, help="Its extension picks the format.")
@click.option(
    "--to", metavar="FORMAT", help="onnx, samediff, torch-source, torch, safetensors, npz, npy, tf-checkpoint."
)
@options.fetch
@options.shape
@options.preprocessing
@click.option("--shard-size", metavar="SIZE", help="Split safetensors into files of at most this size, such as 2GB.")
@click.option("--dry-run", is_flag=True, help="Check and show what would be done, and write nothing.")
@options.loading
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Write a model's graph or its weights in another format.

    \b
    Examples:
      regraft convert deploy.prototxt net.caffemodel -o net.onnx
      regraft convert model.ckpt -o model.safetensors
    """
    show(convert(*paths, **given), as_json, _report)


def _report(result: Conversion) -> Iterator[str]:
    for path in result.files:
        yield f"wrote {path} ({bytes_text(path.stat().st_size)})"
    yield f"{result.format}, {counted(result.tensors, 'tensor')}{'' if result.files else '; nothing was written'}"
    yield from table(
        None,
        [
            [side, name, "" if port.dtype is None else dtype_name(port.dtype), shape_text(port.shape)]
            for side, ports in (("input", result.inputs), ("output", result.outputs))
            for name, port in ports.items()
        ],
    )
