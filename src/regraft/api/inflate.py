"""`regraft inflate`."""

import re
from collections.abc import Mapping
from typing import Unpack

from regraft import formats
from regraft.api.arguments import Pairs, PathLike, Several, listed, output_file
from regraft.api.conversion import Conversion, Options
from regraft.api.entry_point import entry_point
from regraft.api.opened_model import Loading, ModelLike, open_model
from regraft.api.weight_conversion import finish_plan, open_like, start_plan, weight_format, write_weights
from regraft.core.errors import RegraftError
from regraft.recipe import inflation


@entry_point
def inflate(
    *paths: ModelLike,
    output: PathLike,
    to: str | None = None,
    depth: Mapping[str, int] | Several[int | str] = None,
    mode: str = "average",
    layout: str | None = None,
    like: Several[ModelLike] = None,
    keep: Several[str] = None,
    drop: Several[str] = None,
    rename: Pairs = None,
    shard_size: int | str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    **loading: Unpack[Loading],
) -> Conversion:
    """Give a 2-D CNN's kernels an axis of time.

    depth   a number for all kernels, or a mapping such as `{"7x7": 5, "layer4.*": 3}`. By default a kernel is as deep
            as the one of its name in `like`, or else as its shorter side.
    mode    "average" spreads a kernel over time, and "center" puts it in the middle frame.
    layout  how the kernels are stored, if the file does not tell: "pytorch", "tensorflow" or "caffe".

    `paths`, `output`, `to`, `like`, `keep`, `drop`, `rename`, `shard_size`, `dry_run` and `verify` are as in `convert`.
    It also takes the options of `load`.
    """
    options = Options(keep=keep, drop=drop, rename=rename, shard_size=shard_size, dry_run=dry_run, verify=verify)
    target, opened, model = output_file(output), open_model(paths, **loading), open_like(like)
    to = weight_format(target, opened.source, model) if to is None else to
    formats.weight_writer(to)
    plan = start_plan(opened, model, options)
    inflation.inflate(opened.source, plan, _depths(depth), mode, layout)
    return write_weights(finish_plan(plan, opened, model, options), target, to, options)


def _depths(given: Mapping[str, int] | Several[int | str]) -> dict[str, int]:
    """A depth for all kernels comes first, so that the others are exceptions to it."""
    items = [f"{key}={value}" for key, value in given.items()] if isinstance(given, Mapping) else listed(given)
    depths = {}
    for text in sorted(map(str, items), key=lambda text: "=" in text):
        if not (found := re.fullmatch(r"(?:(.+)=)?([0-9]{1,9})", text)):
            raise RegraftError(f"--depth {text}: write it as 3, as 7x7=5, or as PATTERN=3")
        depths[found[1] or "*"] = int(found[2])
    return depths
