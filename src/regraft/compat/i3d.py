"""A drop-in for the script that inflates slim's Inception-v1 checkpoint into one for Sonnet's I3D."""

import os

import click

import regraft
from regraft.core.dtypes import dtype_name
from regraft.core.text import printable


def inflate_inception_v1_checkpoint_to_i3d(
    ckpt_2d: str | os.PathLike[str],
    ckpt_3d: str | os.PathLike[str],
    num_slices: int = 145,
    volume_size: int = 224,
    num_classes: int = 2,
) -> None:
    """`ckpt_3d` is the new checkpoint's prefix. The size of the input changes no weight, and no `.meta` is written."""
    regraft.convert(ckpt_2d, output=ckpt_3d, to="tf-checkpoint", recipe="i3d", set={"num_classes": int(num_classes)})


def inspect_checkpoint(ckpt: str | os.PathLike[str]) -> None:
    """Print each tensor's name, dtype and shape."""
    for name, tensor in regraft.load(ckpt).weights.items():
        click.echo(f"{printable(name)} ({dtype_name(tensor.dtype)}) {list(tensor.shape)}")
