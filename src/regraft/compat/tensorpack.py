"""A drop-in for `tensorpack.utils.loadcaffe`, with no Caffe, no download and no `protoc`.

python -m regraft.compat.tensorpack deploy.prototxt net.caffemodel net.npz
"""

import os
import warnings
from pathlib import Path
from types import ModuleType

import click

from regraft.api.opened_model import open_model
from regraft.api.weight_conversion import Porting, port_weights, write_weights
from regraft.cli.main import run_command
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.text import printable
from regraft.core.weights import Weights
from regraft.formats.caffe.reading.schema import stock

__all__ = ["get_caffe_pb", "load_caffe"]


@refusing_os_errors()
def load_caffe(model_desc: str | os.PathLike[str], model_file: str | os.PathLike[str]) -> dict[str, Array]:
    """The parameters of a prototxt and its caffemodel, under tensorpack's names and in its layout."""
    weights, notes = _ported(model_desc, model_file)
    for note in notes:
        warnings.warn(printable(note), stacklevel=3)
    return {name: tensor.numpy() for name, tensor in weights.items()}


def get_caffe_pb() -> ModuleType:
    """What `protoc` would make of Caffe 1.0's caffe.proto: `NetParameter`, `BlobProto`, `Datum`, `TEST` and so on."""
    from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

    schema, module = stock(), ModuleType("caffe_pb2")
    phase = EnumTypeWrapper(schema.file.enum_types_by_name["Phase"])
    vars(module).update({name: schema[name] for name in schema.file.message_types_by_name})
    vars(module).update(phase.items(), Phase=phase, DESCRIPTOR=schema.file)
    return module


def _ported(*paths: str | os.PathLike[str]) -> tuple[Weights, list[str]]:
    source = open_model(paths).source
    notes = list(source.notes)
    return port_weights(source, Porting("tensorpack"), None, [], notes)[0], notes


@click.command()
@click.argument("model", type=Path)
@click.argument("weights", type=Path)
@click.argument("output", type=Path)
@refusing_os_errors()
def _command(model: Path, weights: Path, output: Path) -> None:
    """Write the parameters of MODEL (.prototxt) and WEIGHTS (.caffemodel) for tensorpack, to OUTPUT (.npz or .npy)."""
    suffix = output.suffix.lower()
    if suffix not in (".npz", ".npy"):
        raise RegraftError(f"{output}: unknown format", "the output must end in .npz or .npy")
    ported, notes = _ported(model, weights)
    if suffix == ".npz":
        write_weights(ported, output, "npz", [model, weights], compress=True)
    else:
        write_weights(ported, output, "npy", [model, weights])
        notes.append("a .npy file of a dict is a pickle: prefer .npz")
    for note in notes:
        click.echo(f"warning: {printable(note)}", err=True)


if __name__ == "__main__":
    run_command(_command, name="python -m regraft.compat.tensorpack")
