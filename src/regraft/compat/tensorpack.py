"""A drop-in for `tensorpack.utils.loadcaffe`, with no Caffe, no download and no `protoc`.

python -m regraft.compat.tensorpack deploy.prototxt net.caffemodel net.npz
"""

import os
import warnings
from pathlib import Path
from types import ModuleType

import click

from regraft.api.conversion import Options
from regraft.api.opened_model import open_model
from regraft.api.weight_conversion import Ported, port_weights
from regraft.cli.main import run_command
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.staging import staged
from regraft.core.text import printable
from regraft.formats import npy, npz
from regraft.formats.caffe.reading.schema import stock
from regraft.wire.proto_schema import Schema

__all__ = ["get_caffe_pb", "load_caffe"]


@refusing_os_errors()
def load_caffe(model_desc: str | os.PathLike[str], model_file: str | os.PathLike[str]) -> dict[str, Array]:
    """The parameters of a prototxt and its caffemodel, under tensorpack's names and in its layout."""
    ported = _ported(model_desc, model_file)
    for note in ported.notes:
        warnings.warn(printable(note), stacklevel=3)
    return {name: tensor.numpy() for name, tensor in ported.weights.items()}


def get_caffe_pb() -> ModuleType:
    """What `protoc` would make of Caffe 1.0's caffe.proto: `NetParameter`, `BlobProto`, `Datum`, `TEST` and so on."""
    schema, module = stock(), ModuleType("caffe_pb2")
    # protobuf's public API gives an enum its `Name` and `Value` only if that enum lies inside a message.
    phase = Schema("caffe", "message Net\nenum Net.Phase\n0 TRAIN\n1 TEST")["Net"].Phase
    vars(module).update({name: schema[name] for name in schema.file.message_types_by_name})
    vars(module).update(phase.items(), Phase=phase, DESCRIPTOR=schema.file)
    return module


def _ported(*paths: str | os.PathLike[str]) -> Ported:
    return port_weights(open_model(paths), None, Options(recipe="tensorpack"))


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
    ported = _ported(model, weights)
    if not ported.weights:
        raise RegraftError(f"{model}: there are no weights to write")
    notes = list(ported.notes)
    with staged(output, ported.files) as stage:
        if suffix == ".npz":
            npz.write(ported.weights, stage, compress=True)
        else:
            npy.write(ported.weights, stage)
            notes.append("a .npy file of a dict is a pickle: prefer .npz")
    for note in notes:
        click.echo(f"warning: {printable(note)}", err=True)


if __name__ == "__main__":
    run_command(_command, name="python -m regraft.compat.tensorpack")
