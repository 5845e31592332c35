"""`regraft verify`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from regraft.api.arguments import Numbers, Pairs, PathLike, Several, output_file, several
from regraft.api.entry_point import entry_point
from regraft.api.feeds import Feed
from regraft.api.opened_model import Loading
from regraft.api.preprocessing import mean_files, preprocessing_of
from regraft.comparing.findings import Findings, summary
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.result import Result
from regraft.core.source import Channels
from regraft.core.staging import check_output, staged
from regraft.core.summary import Summary

if TYPE_CHECKING:
    from regraft.api.sides import Sides
    from regraft.comparing.inputs.draws import Draw
    from regraft.comparing.verdict.verification import Conclusion
    from regraft.graph.passes.preprocessing import Preprocessing


@dataclass(frozen=True)
class Verdict(Findings, Result):
    """`first` and `cause` are None if the port `agrees`. `input` says what the layers were compared on.

    `tried` lists every input on which the outputs agreed.
    """

    input: str
    tried: list[str]
    html: Path | None

    def summary(self) -> Summary:
        return summary(self)


@entry_point
def verify(
    *paths: object,
    against: object,
    input: object = None,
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
    """Run a model and its port on the same inputs, and name each layer that differs, with its cause and the fix.

    paths       the source: its files, a `Model`, a `torch.nn.Module`, `net.py` or `net.py:NAME`.
    against     the port, in any of those forms. It may also be a function on arrays, or its saved activations.
    input       as in `run`; by default, noise. A live source takes a tensor, a tuple of arguments, or keywords.
    tolerance   the error that is allowed, as a share of each tensor's largest value.
    time_first  the port is meant to take time before batch.
    html        a file for the report as a page.
    all         changes only what the command prints: the result's `layers` hold every pair.

    `shape`, `fetch`, `bgr`, `mean`, `scale`, `provider` and `seed` are as in `run`. They and the options of `load` are
    about the source. If there is no evidence either way, it raises `RegraftError`.
    """
    from regraft.api.sides import open_sides
    from regraft.comparing.verdict.verification import Verification

    check_tolerance(tolerance)
    fetches = several(fetch)
    sides = open_sides(paths, against, input, shape, fetches, several(provider), seed, loading)
    feed = sides.feed
    steps = preprocessing_of(mean, scale, bgr)
    check_preprocessing(steps, feed)
    target = None if html is None else output_file(html)
    files = (*sides.files, *feed.files, *mean_files(mean))
    if target is not None:
        check_output(target, files)

    verification = Verification(sides.source, seed, tolerance, cut=bool(fetches), time_first=time_first)
    outcome = verification.against(sides.port, samples_of(feed, steps))
    findings = replace(outcome.findings, notes=[*sides.notes, *outcome.findings.notes])
    if target is not None:
        write_page(target, files, findings, sides, outcome, steps)
    return Verdict(**vars(findings), input=outcome.input, tried=outcome.tried, html=target)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (math.isfinite(tolerance) and 0 < tolerance < 0.5):
        raise RegraftError(f"--tolerance {tolerance}: give a share of the largest value, such as 1e-3")


def check_preprocessing(steps: "Preprocessing | None", feed: Feed) -> None:
    if steps is not None and not feed.names:
        raise RegraftError("--mean, --scale and --bgr prepare an image, and none is given", "add --input FILE")


def write_page(
    target: Path,
    inputs: Sequence[Path],
    findings: Findings,
    sides: "Sides",
    outcome: "Conclusion",
    steps: "Preprocessing | None",
) -> None:
    from regraft.comparing.report.html_page import page

    with staged(target, inputs) as stage:
        text = page(findings, *sides.names, outcome.input, _preprocessing_text(steps), outcome.tried)
        stage.path().write_text(text, "utf-8")


def _preprocessing_text(steps: "Preprocessing | None") -> str:
    if steps is None:
        return ""

    def numbers(values: Array) -> str:
        return "the mean image" if values.ndim > 1 else ", ".join(f"{value:.6g}" for value in values.flat)

    words = ["RGB to BGR"] if steps.bgr else []
    words += [] if steps.mean is None else [f"subtract {numbers(steps.mean)}"]
    words += [] if steps.scale is None else [f"multiply by {numbers(steps.scale)}"]
    return "; then ".join(words)


def samples_of(feed: Feed, steps: "Preprocessing | None") -> "Iterator[Draw]":
    """Each image is a sample of its own."""
    from regraft.comparing.inputs.draws import Draw

    for arrays, image in zip_longest(feed.batches(), feed.samples):
        prepared = arrays if steps is None else _prepared(arrays, steps, feed.model.channels)
        yield Draw(prepared, image.name if image else "the given input")


def _prepared(arrays: Mapping[str, Array], steps: "Preprocessing", channels: Channels) -> dict[str, Array]:
    """Both sides get the prepared image, so the preparing is a graph of its own."""
    from regraft.graph.builder import Builder
    from regraft.graph.passes.preprocessing import bake
    from regraft.runtime.session import Session

    g = Builder()
    graph = g.finish({f"{name} prepared": g.input(name, x.dtype, x.shape) for name, x in arrays.items()})
    bake(graph, steps, channels)
    return dict(zip(arrays, Session(graph).run(arrays).values(), strict=True))
