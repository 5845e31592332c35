"""Flags that several commands share. Each has the name of the Python function's keyword, and is passed on as typed."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(readable=False)  # for shell completion only: a checkpoint's prefix is not a file


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


model = click.argument("paths", metavar="MODEL...", nargs=-1, required=True, type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
fetch = click.option("--fetch", metavar="NAME", multiple=True, help="A tensor to compute, in place of the outputs.")
shape = click.option(
    "--shape",
    metavar="NAME=SIZES",
    multiple=True,
    help="An input's shape, such as data=?,3,224,224 (? stays open). Naming an inner tensor cuts the graph there.",
)
inputs = click.option(
    "--input",
    metavar="[NAME=]FILE|VALUE",
    multiple=True,
    type=PATH,
    help="A .npy file, a .npz file (fed by key), a picture, a folder of pictures, or numbers.",
)
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="For random values.  [default: 0]"
)
provider = click.option("--provider", metavar="NAME", multiple=True, help="ONNX Runtime's back end, such as cuda.")
plugin = click.option("--plugin", metavar="FILE", multiple=True, type=PATH, help="Python that defines missing layers.")

selection = together(
    click.option("--keep", metavar="PATTERN", multiple=True, help="Use only the weights that match, such as 'enc*'."),
    click.option("--drop", metavar="PATTERN", multiple=True, help="Leave out the weights that match."),
)

loading = together(
    click.option("--pin", metavar="NAME=VALUE", multiple=True, help="Fix an input, such as is_training=false."),
    click.option("--signature", metavar="NAME", help="A SavedModel's signature.  [default: serving_default]"),
    click.option("--phase", type=click.Choice(["test", "train"], case_sensitive=False), help="Caffe's phase."),
    click.option("--stage", metavar="NAME", multiple=True, help="A Caffe stage to include."),
    click.option("--level", type=int, metavar="N", help="Caffe's level."),
    plugin,
)

preprocessing = together(
    click.option("--mean", metavar="NUMBERS|FILE", help="Subtract from the pixels: 104,117,123 or a .binaryproto."),
    click.option("--scale", metavar="NUMBERS", help="Then multiply by this, such as 1/255."),
    click.option("--bgr", is_flag=True, help="First turn RGB into BGR; --mean and --scale are then in that order."),
)
