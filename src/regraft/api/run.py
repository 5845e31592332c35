"""`regraft run`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from regraft.api.arguments import Numbers, Pairs, PathLike, Several, output_file, path_of, paths_of, several, shapes_of
from regraft.api.entry_point import entry_point
from regraft.api.evaluator import Evaluator
from regraft.api.feeds import Feed, gather
from regraft.api.opened_model import Loading, ModelLike, open_model
from regraft.api.result_files import checked_target, save_results
from regraft.core import progress
from regraft.core.dtypes import Array, dtype_name, is_float
from regraft.core.errors import RegraftError
from regraft.core.result import NOT_IN_JSON, Result, plain
from regraft.core.staging import staged
from regraft.core.statistics import statistics
from regraft.core.summary import Summary
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text

if TYPE_CHECKING:
    from regraft.runtime.session import LayerTime

JSON_VALUES = 10_000  # a larger output is summarised in the JSON document; `-o` saves all of it
_ROUNDING = 1e-4  # of the largest value: equal rows of a batch may be summed in different orders


@dataclass(frozen=True)
class Score:
    index: int
    value: float
    label: str | None


@dataclass(frozen=True)
class Ranking:
    """The largest values of one row of an output. `sample` is the row's image, if it has one."""

    output: str
    row: int
    sample: Path | None
    scores: list[Score]


@dataclass(frozen=True)
class Run(Result):
    """`outputs` maps each fetched name to its array."""

    outputs: dict[str, Array] = field(metadata=NOT_IN_JSON)
    top: list[Ranking]
    profile: "list[LayerTime]"
    output: Path | None
    notes: list[str]

    def summary(self) -> Summary:
        best = [(ranking, ranking.scores[0]) for ranking in self.top[:3]]
        lines = [f"top of {top.output}: {score.label or score.index} ({score.value:.5g})" for top, score in best]
        rows = [(name, dtype_name(array.dtype), shape_text(array.shape)) for name, array in self.outputs.items()]
        return Summary(lines, ("output", "dtype", "shape"), rows)

    def to_dict(self) -> dict[str, Any]:
        described = {
            name: {"shape": array.shape, "dtype": array.dtype, "stats": statistics(Tensor.of(array))}
            | {"values": array if array.size <= JSON_VALUES else None}
            for name, array in self.outputs.items()
        }
        return {"outputs": plain(described), **super().to_dict()}


@entry_point
def run(
    *paths: ModelLike,
    input: object = None,
    fill: str | None = None,
    shape: Pairs = None,
    fetch: Several[str] = None,
    all: bool = False,
    top: int | None = None,
    labels: PathLike | None = None,
    profile: bool = False,
    output: PathLike | None = None,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    provider: Several[str] = None,
    seed: int = 0,
    **loading: Unpack[Loading],
) -> Run:
    """Run a model. Any inner tensor can be fetched or fed.

    paths     one file, a graph and its weights, or a `Model`.
    input     an array, a file, a folder of images, or a mapping from names to those.
    fill      "ones", "zeros" or "random", for the inputs that are not given.
    seed      for the random values.
    shape     shapes for inputs, as in `{"x": (1, 3)}`. Naming an inner tensor cuts the graph there.
    fetch     tensors to compute in place of the outputs.
    all       also give every tensor on the way to the outputs.
    top       how many of each row's largest values to list.
    labels    a text file with a name for each value, one a line.
    profile   time each layer.
    output    a file for the results: .npz, or for one tensor .npy, .txt or an image.
    bgr, mean, scale  prepare an image, in this order.
    provider  ONNX Runtime's back end, such as "cuda".

    It also takes the options of `load`.
    """
    opened, fetches = open_model(paths, **loading), several(fetch)
    feed = gather(opened, input, shapes_of(shape), fetches, fill, seed)
    steps = feed.preprocessing(mean, scale, bgr)
    inputs = (*opened.files, *feed.files, *paths_of(labels))
    target = None if output is None else checked_target(output_file(output), inputs)
    names = None if labels is None else _labels(path_of(labels))
    if top is not None and top < 1:
        raise RegraftError(f"--top {top}: give at least 1")

    evaluate = Evaluator(
        opened, feed.names, fetches, every=all, reshaped=feed.reshaped, preprocessing=steps, providers=several(provider)
    )
    each = _run_each(evaluate, feed)
    count = top or (5 if names else 0)
    rankings = [
        ranking
        for results, sample in zip_longest(each, feed.samples)
        for name in (evaluate.survey.outputs if count else ())
        for ranking in _rank(name, results[name], sample, count, names)
    ]
    outputs = _joined(each, feed.samples)
    times = evaluate.profile(next(feed.batches())) if profile else []
    if target is not None:
        with staged(target, inputs) as stage:
            save_results(outputs, stage, opened.channels)
    return Run(outputs, rankings, times, target, [*opened.source.notes, *evaluate.notes])


def _labels(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").rstrip().split("\n")]
    except UnicodeDecodeError:
        raise RegraftError(
            f"{path}: the labels are not UTF-8 text", "save the file as UTF-8, one label a line"
        ) from None


def _run_each(evaluate: Evaluator, feed: Feed) -> list[dict[str, Array]]:
    each = []
    with progress.task("images" if feed.samples else "model", len(feed.samples) or None) as advance:
        for arrays in feed.batches():
            each.append({name: _without_copies(y, feed.copies.values()) for name, y in evaluate(arrays).items()})
            advance(1)
    return each


def _without_copies(result: Array, counts: Collection[int]) -> Array:
    """The copies of an image that fill a fixed batch give one row. Rows that differ are not such copies, and stay."""
    if not result.ndim or len(result) not in counts:
        return result
    if is_float(result.dtype):
        rounding = _ROUNDING * np.abs(result[np.isfinite(result)]).max(initial=0)
        are_copies = np.allclose(result, result[:1], rtol=0, atol=rounding, equal_nan=True)
    else:
        are_copies = bool((result == result[:1]).all())
    return result[:1] if are_copies else result


def _joined(each: list[dict[str, Array]], samples: Sequence[Path]) -> dict[str, Array]:
    """One row an image. Results that differ in shape from image to image are named OUTPUT/FILE."""
    if len(each) == 1:
        return each[0]
    joined: dict[str, Array] = {}
    for name, first in each[0].items():
        parts = [results[name] for results in each]
        if len({part.shape for part in parts}) > 1:
            joined |= {f"{name}/{sample.name}": part for sample, part in zip(samples, parts, strict=True)}
        else:
            joined[name] = np.concatenate(parts) if first.shape[:1] == (1,) else np.stack(parts)
    return joined


def _rank(name: str, array: Array, sample: Path | None, count: int, labels: list[str] | None) -> list[Ranking]:
    if array.dtype.kind in "OSUc" or not array.size:
        return []
    rows = array.reshape(len(array) if array.ndim > 1 else 1, -1).astype(np.float64)
    if labels is not None and len(labels) != rows.shape[1]:
        raise RegraftError(
            f"there are {len(labels):,} labels for the {rows.shape[1]:,} values of {name}",
            "give one label a line (some networks have a background class first), or --fetch the output that they fit",
        )
    best = np.argsort(-rows, axis=1, kind="stable")[:, :count].tolist()
    return [
        Ranking(name, row, sample, [Score(i, float(rows[row, i]), labels[i] if labels else None) for i in indices])
        for row, indices in enumerate(best)
    ]
