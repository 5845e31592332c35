"""`regraft inflate`."""

import re
from collections.abc import Mapping
from typing import Any, Unpack

from regraft import formats
from regraft.api.arguments import Pairs, PathLike, Several, pairs, paths_of, several
from regraft.api.convert import Conversion, check_verifiable, format_of
from regraft.api.opened_model import Loading, open_model
from regraft.api.weight_conversion import open_like, settle, write_weights
from regraft.core.errors import RegraftError, one_of, refusing_os_errors
from regraft.core.file_versions import watching
from regraft.recipe import flags, inflation
from regraft.recipe.plan import Plan


@refusing_os_errors()
@watching()
def inflate(
    *paths: PathLike,
    output: PathLike,
    to: str | None = None,
    depth: Mapping[str, int] | Several[int | str] = None,
    mode: str = "average",
    layout: str | None = None,
    like: Several[PathLike] = None,
    keep: Several[str] = None,
    drop: Several[str] = None,
    rename: Pairs = None,
    shard_size: int | str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    **loading: Unpack[Loading],
) -> Conversion:
    """Give a 2-D CNN's kernels an axis of time.

    `depth` is a number for all kernels, or a mapping such as `{"7x7": 5, "layer4.*": 3}`. By default a kernel is as
    deep as its namesake in `like`, or else as its shorter side.
    """
    check_verifiable(verify, dry_run)
    (target,) = paths_of(output)
    opened = open_model(paths, **loading)
    to = format_of(target, to, opened.source, paths_of(like))
    if to not in formats.WRITERS:
        raise RegraftError(f"inflate writes weights, and {to} is a graph", one_of(formats.WRITERS))
    inputs, notes = list(opened.files), list(opened.source.notes)
    plan = Plan(opened.source.weights, open_like(paths_of(like), inputs).weights if like else None)
    flags.select(plan, several(keep), several(drop))
    inflation.inflate(opened.source, plan, _depths(depth), mode, layout)
    flags.rename(plan, pairs(rename, "rename", "OLD=NEW"))
    weights, account = settle(plan, "", notes)
    saved = write_weights(weights, target, to, inputs, dry_run, verify, shard_size)
    return Conversion(to, saved.files, saved.tensors, {}, {}, notes + saved.notes, account)


def _depths(given: Any) -> dict[str, int]:
    """A depth for all kernels comes first, so that the others are exceptions to it."""
    texts = [f"{key}={value}" for key, value in given.items()] if isinstance(given, Mapping) else several(given)
    depths = {}
    for text in sorted(map(str, texts), key=lambda text: "=" in text):
        if not (found := re.fullmatch(r"(?:(.+)=)?([0-9]{1,9})", text)):
            raise RegraftError(f"--depth {text}: write it as 3, as 7x7=5, or as PATTERN=3")
        depths[found[1] or "*"] = int(found[2])
    return depths
