"""Flags that several commands share. Each has the name of the Python function's keyword, and is passed on as typed."""

import glob
import sys
from collections.abc import Callable
from typing import Any

import click

from regraft import formats
from regraft.formats.record import WeightWriter

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(readable=False)  # for shell completion only: a checkpoint's prefix is not a file
TOLERANCE = "Ignore errors up to this share of a tensor's largest magnitude."


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def expand_patterns(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Windows' shells leave `*.caffemodel` to the program. Only paths are expanded: `--keep conv*` names tensors."""
    if sys.platform != "win32":
        return paths
    return tuple(found for path in paths for found in sorted(glob.glob(path)) or [path])  # noqa: PTH207


model = click.argument("paths", metavar="MODEL...", nargs=-1, required=True, type=PATH, callback=expand_patterns)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
fetch = click.option("--fetch", metavar="NAME", multiple=True, help="A tensor to compute, in place of the outputs.")
shape = click.option(
    "--shape",
    metavar="NAME=SIZES",
    multiple=True,
    help="An input's shape, such as data=?,3,224,224 (? is dynamic). Naming an inner tensor cuts the graph there.",
)
inputs = click.option(
    "--input",
    metavar="[NAME=]FILE|VALUE",
    multiple=True,
    type=PATH,
    help="A .npy or .txt file, a .npz file (fed by key), an image, a folder of images, or numbers.",
)
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="For random values.  [default: 0]"
)
provider = click.option("--provider", metavar="NAME", multiple=True, help="ONNX Runtime's back end, such as cuda.")
plugin = click.option(
    "--plugin", metavar="FILE", multiple=True, type=PATH, help="Python that defines missing layers or ops."
)

output = click.option(
    "-o", "--output", metavar="OUT", required=True, type=PATH, help="Its extension picks the format, or --to does."
)
dtype = click.option("--dtype", metavar="TYPE", help="Cast floating-point weights, such as to float16.")
rename = click.option(
    "--rename",
    metavar="OLD=NEW",
    multiple=True,
    help="Rename the weights that match, such as 'module.*=*', or a graph's input or output.",
)
verify = click.option(
    "--verify", is_flag=True, help="Read the output back, and keep it only if it agrees with the source."
)


class _FormatOption(click.Option):
    """`--to`. Listing the formats imports them all, so that waits until the help is shown."""

    def __init__(self, *args: Any, weights_only: bool, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.weights_only = weights_only

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = f"{', '.join(formats.writer_names(WeightWriter if self.weights_only else None))}."
        return super().get_help_record(ctx)


def to(*, weights_only: bool = False) -> Decorator:
    return click.option("--to", metavar="FORMAT", cls=_FormatOption, weights_only=weights_only)


def like(*, required: bool = False) -> Decorator:
    text = "The new model's own weights, whose names and shapes the result must fit."
    return click.option("--like", metavar="TARGET", required=required, multiple=True, type=PATH, help=text)


writing = together(
    click.option(
        "--shard-size", metavar="SIZE", help="Split safetensors into shards with at most this much data, such as 2GB."
    ),
    verify,
    click.option("--dry-run", is_flag=True, help="Show what would be done, and write nothing."),
)

selection = together(
    click.option("--keep", metavar="PATTERN", multiple=True, help="Use only the weights that match, such as 'enc*'."),
    click.option("--drop", metavar="PATTERN", multiple=True, help="Leave out the weights that match."),
)

loading = together(
    click.option("--pin", metavar="NAME=VALUE", multiple=True, help="Fix an input, such as is_training=false."),
    click.option("--signature", metavar="NAME", help="The model's signature.  [default: serving_default]"),
    click.option(
        "--phase", type=click.Choice(["test", "train"], case_sensitive=False), help="Caffe's phase.  [default: test]"
    ),
    click.option("--stage", metavar="NAME", multiple=True, help="A Caffe stage to include."),
    click.option("--level", type=int, metavar="N", help="Caffe's level.  [default: 0]"),
    plugin,
)

deployment = together(
    click.option("--opset", type=int, metavar="N", help="ONNX's opset, from 11 up.  [default: 18]"),
    click.option(
        "--layout",
        type=click.Choice(["nchw", "nhwc"], case_sensitive=False),
        help="The layout of a graph's image inputs and outputs.  [default: the source's]",
    ),
    click.option("--fold", is_flag=True, help="Fold BatchNorm and constants into the weights, and drop no-ops."),
)

preprocessing = together(
    click.option("--mean", metavar="NUMBERS|FILE", help="Subtract from the pixels: 104,117,123 or a .binaryproto."),
    click.option("--scale", metavar="NUMBERS", help="Then multiply by this, such as 1/255."),
    click.option("--bgr", is_flag=True, help="First turn RGB into BGR; --mean and --scale are then in that order."),
)
