"""`regraft verify`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from regraft.api.arguments import Pairs, PathLike, Several, paths_of, several
from regraft.api.feeds import Feed, Numbers, preprocessing_of
from regraft.api.opened_model import Loading
from regraft.comparing.findings import Findings
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.file_versions import watching
from regraft.core.result import Result
from regraft.core.staging import check_output, staged
from regraft.runtime import feeds

if TYPE_CHECKING:
    from regraft.comparing.inputs.draws import Draw
    from regraft.graph.passes.preprocessing import Preprocessing


@dataclass(frozen=True)
class Verdict(Findings, Result):
    """`first` and `cause` are None if the port `agrees`. `input` says what the layers were compared on.

    `tried` lists every input on which the outputs agreed.
    """

    input: str
    tried: list[str]
    html: Path | None


@refusing_os_errors()
@watching()
def verify(
    *paths: Any,
    against: Any,
    input: Any = None,
    shape: Pairs = None,
    fetch: Several[str] = None,
    html: PathLike | None = None,
    all: bool = False,
    tolerance: float | None = None,
    time_first: bool = False,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    provider: Several[str] = None,
    seed: int = 0,
    **loading: Unpack[Loading],
) -> Verdict:
    """Run a model and its port on the same inputs, and name the first layer that differs, the cause and the fix.

    The source and the port, `against`, may each be paths, a `Model`, a `torch.nn.Module`, `net.py` or `net.py:NAME`.
    The port may also be a function on arrays, or an .npz or a mapping of its activations. For a live source, `input`
    is an array or a tensor, a tuple of arguments, or a dict of keyword arguments. The other options are about the
    source. If there is no evidence either way, it raises `RegraftError`.
    The result's `layers` hold every pair, so `all` changes only what the command prints.
    """
    from regraft.api.sides import open_sides
    from regraft.comparing.verdict.verification import Verification

    if tolerance is not None and not (math.isfinite(tolerance) and 0 < tolerance < 0.5):
        raise RegraftError(f"--tolerance {tolerance}: give a share of the largest value, such as 1e-3")
    fetches = several(fetch)
    sides = open_sides(paths, against, input, shape, fetches, several(provider), seed, loading)
    feed = sides.feed
    steps = preprocessing_of(mean, scale, bgr, feed.files)
    if steps is not None and not feed.names:
        raise RegraftError("--mean, --scale and --bgr prepare an image, and none is given", "add --input FILE")
    target = None if html is None else paths_of(html)[0]
    files = (*sides.files, *feed.files)
    if target is not None:
        check_output(target, files)

    verification = Verification(sides.source, seed, tolerance, cut=bool(fetches), time_first=time_first)
    outcome = verification.against(sides.port, _samples(feed, steps))
    findings = replace(outcome.findings, notes=[*sides.notes, *outcome.findings.notes])
    if target is not None:
        from regraft.comparing.report.html_page import page

        with staged(target, files) as stage:
            text = page(findings, *sides.names, outcome.input, _preprocessing_text(steps), outcome.tried)
            stage.path().write_text(text, "utf-8")
    return Verdict(**vars(findings), input=outcome.input, tried=outcome.tried, html=target)


def _preprocessing_text(steps: "Preprocessing | None") -> str:
    if steps is None:
        return ""

    def numbers(values: Array) -> str:
        return "the mean image" if values.ndim > 1 else ", ".join(f"{value:.6g}" for value in values.flat)

    words = ["RGB to BGR"] if steps.bgr else []
    words += [] if steps.mean is None else [f"subtract {numbers(steps.mean)}"]
    words += [] if steps.scale is None else [f"multiply by {numbers(steps.scale)}"]
    return "; then ".join(words)


def _samples(feed: Feed, steps: "Preprocessing | None") -> "Iterator[Draw]":
    """Each image is one."""
    from regraft.comparing.inputs.draws import Draw

    for arrays, image in zip_longest(_arrays(feed, steps), feed.samples):
        yield Draw(arrays, image.name if image else "the given input")


def _arrays(feed: Feed, steps: "Preprocessing | None") -> Iterator[dict[str, Array]]:
    for given in feed.batches():
        arrays = {name: feeds.cast(name, values, feed.ports[name]) for name, values in given.items()}
        for name, array in arrays.items():
            port = feed.ports[name]
            if name in feed.image_files and port.shape and array.ndim == 4 and feed.framework != "caffe":
                array = arrays[name] = array.repeat(port.shape[0] or 1, 0)
            feeds.check_shape(name, array.shape, port, binding=name in feed.reshaped or feed.framework != "caffe")
        yield arrays if steps is None else _prepared(arrays, steps, feed.framework)


def _prepared(arrays: Mapping[str, Array], steps: "Preprocessing", framework: str) -> dict[str, Array]:
    """Both sides get the prepared image, so the preparing is a graph of its own."""
    from regraft.graph.builder import Builder
    from regraft.graph.passes.preprocessing import bake
    from regraft.runtime.session import Session

    g = Builder()
    graph = g.finish({f"{name} prepared": g.input(name, x.dtype, x.shape) for name, x in arrays.items()})
    bake(graph, steps, framework)
    return dict(zip(arrays, Session(graph).run(arrays).values(), strict=True))
