"""`regraft verify`."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from regraft.api.arguments import Pairs, PathLike, Several, paths_of, several, shapes_of
from regraft.api.feeding import Feed, Numbers, gather, preprocessing_of
from regraft.api.opening import Loading, Opened, open_model
from regraft.comparing.findings import Findings
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.request import Port
from regraft.core.result import Result
from regraft.core.staging import check_output, staged
from regraft.runtime import feeds

if TYPE_CHECKING:
    from regraft.comparing.draws import Draw
    from regraft.comparing.sides import Dump, GraphSide, Side
    from regraft.graph.preprocessing import Preprocessing


@dataclass(frozen=True)
class Verdict(Findings, Result):
    """`first` and `cause` are None if the port `agrees`. `input` says what the layers were compared on.

    `tried` lists every input on which the outputs agreed.
    """

    input: str
    tried: list[str]
    html: Path | None


@refusing_os_errors()
def verify(
    *paths: PathLike,
    against: Any,
    input: Any = None,
    shape: Pairs = None,
    fetch: Several[str] = None,
    html: PathLike | None = None,
    all: bool = False,
    tolerance: float | None = None,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    provider: Several[str] = None,
    seed: int = 0,
    **loading: Unpack[Loading],
) -> Verdict:
    """Run a model and its port on the same inputs, and name the first layer that differs, the cause and the fix.

    `against` is the port: its files, an .npz or a mapping of its activations, or a `torch.nn.Module`. The other
    options are about the source. If there is no evidence either way, it raises `RegraftError`.
    The result's `layers` hold every pair, so `all` changes only what the command prints.
    """
    from regraft.comparing.verification import Verification

    if tolerance is not None and not (math.isfinite(tolerance) and 0 < tolerance < 0.5):
        raise RegraftError(f"--tolerance {tolerance}: give a share of the largest value, such as 1e-3")
    opened, fetches, providers = open_model(paths, **loading), several(fetch), several(provider)
    feed = gather(opened, input, shapes_of(shape), fetches, seed=seed)
    steps = preprocessing_of(mean, scale, bgr, feed.files)
    if steps is not None and not feed.names:
        raise RegraftError("--mean, --scale and --bgr prepare a picture, and none is given", "add --input FILE")
    source = graph_side(opened, feed.ports, fetches, providers)
    port, port_name, port_files = _port(against, list(source.inputs), loading, providers)
    target = None if html is None else paths_of(html)[0]
    files = (*opened.files, *port_files, *feed.files)
    if target is not None:
        check_output(target, files)

    outcome = Verification(source, seed, tolerance, cut=bool(fetches)).against(port, _samples(feed, steps))
    findings = replace(outcome.findings, notes=[*opened.source.notes, *outcome.findings.notes])
    if target is not None:
        from regraft.comparing.page import page

        with staged(target, files) as stage:
            stage.path().write_text(page(findings, opened.files[0].name, port_name, outcome.input), "utf-8")
    return Verdict(**vars(findings), input=outcome.input, tried=outcome.tried, html=target)


def graph_side(
    opened: Opened, ports: Mapping[str, Port] | None = None, fetches: Sequence[str] = (), providers: Sequence[str] = ()
) -> "GraphSide":
    """`ports` are the inputs, if the user has named or shaped any."""
    from regraft.comparing.sides import GraphSide

    survey = opened.survey(ports, fetches)
    if survey.blockers:
        opened.build(ports or {}, fetches)  # refuses, and lists them
    inputs = ports or survey.inputs
    return GraphSide(inputs, survey.outputs, lambda fed: opened.build(fed, survey.outputs, every=True), providers)


def _port(
    against: Any, inputs: Sequence[str], loading: Loading, providers: Sequence[str]
) -> "tuple[Side | Dump, str, tuple[Path, ...]]":
    from regraft.comparing.sides import Dump

    if "torch" in sys.modules and isinstance(against, sys.modules["torch"].nn.Module):
        from regraft.comparing.hooks import ModuleSide

        return ModuleSide(against, dict.fromkeys(inputs, Port())), type(against).__name__, ()
    if isinstance(against, Mapping):
        return Dump("against", {name: feeds.cast(name, x, Port()) for name, x in against.items()}), "activations", ()
    given = several(against)
    if not given or not all(isinstance(path, str | Path) or hasattr(path, "__fspath__") for path in given):
        raise RegraftError("the port must be its files, a mapping of its activations, or a torch.nn.Module")
    opened = open_model(given, plugin=loading.get("plugin"))
    name = opened.files[0].name
    if opened.source.network is None:
        return Dump(name, {key: x.numpy() for key, x in opened.source.weights.items()}), name, opened.files
    return graph_side(opened, providers=providers), name, opened.files


def _samples(feed: Feed, steps: "Preprocessing | None") -> "Iterator[Draw]":
    """Each image is one."""
    from regraft.comparing.draws import Draw

    for arrays, image in zip_longest(_arrays(feed, steps), feed.samples):
        yield Draw(arrays, image.name if image else "the given input")


def _arrays(feed: Feed, steps: "Preprocessing | None") -> Iterator[dict[str, Array]]:
    for given in feed.batches():
        arrays = {name: feeds.cast(name, values, feed.ports[name]) for name, values in given.items()}
        for name, array in arrays.items():
            port = feed.ports[name]
            if name in feed.pictures and port.shape and array.ndim == 4 and feed.framework != "caffe":
                array = arrays[name] = array.repeat(port.shape[0] or 1, 0)
            feeds.check_shape(name, array.shape, port, binding=name in feed.reshaped or feed.framework != "caffe")
        yield arrays if steps is None else _prepared(arrays, steps, feed.framework)


def _prepared(arrays: Mapping[str, Array], steps: "Preprocessing", framework: str) -> dict[str, Array]:
    """Both sides get the prepared picture, so the preparing is a graph of its own."""
    from regraft.graph.builder import Builder
    from regraft.graph.preprocessing import bake
    from regraft.runtime.session import Session

    g = Builder()
    graph = g.finish({f"{name} prepared": g.input(name, x.dtype, x.shape) for name, x in arrays.items()})
    bake(graph, steps, framework)
    return dict(zip(arrays, Session(graph).run(arrays).values(), strict=True))
