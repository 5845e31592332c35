"""Open what the user gives as a source or as a port: paths, a `Model`, a module, a Python file or a function."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from regraft.api.arguments import Pairs, shapes_of
from regraft.api.feeds import Feed, as_array, gather
from regraft.api.live_weights import is_keras
from regraft.api.model import Model
from regraft.api.opened_model import Loading, Opened, models_of, open_model
from regraft.api.python_files import Live, is_python_file, open_python, run_python
from regraft.comparing.verdict.dumps import Dump
from regraft.core.errors import RegraftError, within
from regraft.core.request import TensorSpec
from regraft.runtime import feeds
from regraft.runtime.tracing.calls import Arguments, Slot, array_of, is_module
from regraft.runtime.tracing.tracers import FunctionTracer, GraphTracer, Traceable

_ON_EITHER_SIDE = "its files, a regraft.Model, a torch.nn.Module or net.py:NAME"


@dataclass(frozen=True)
class Sides:
    """`names` are the source's and the port's, for a report. `files` are theirs, which no output may replace.

    `models` are the source as it was opened, and the port if it is live.
    """

    source: Traceable
    port: Traceable | Dump
    feed: Feed
    names: tuple[str, str]
    files: tuple[Path, ...]
    source_notes: Sequence[str]
    models: tuple[Opened | Live, Live | None]

    @property
    def notes(self) -> list[str]:
        """Those of a live module are known only once it has run."""
        sides = ("the source", self.source), ("the port", self.port)
        return [*self.source_notes, *(f"{who} {note}" for who, side in sides for note in getattr(side, "notes", ()))]


def open_sides(
    source: Sequence[object],
    against: object,
    given: object,
    shape: Pairs,
    fetches: Sequence[str],
    providers: Sequence[str],
    seed: int,
    loading: Loading,
    *,
    in_float: bool = False,
) -> Sides:
    """With `in_float`, a quantised source is taken as a float one."""
    ours = _open_source(models_of(source), loading)
    theirs = _open_port(against, Loading(plugin=loading.get("plugin")), providers)
    if isinstance(ours, Opened):
        ours = ours.in_float() if in_float else ours
        feed = gather(ours, _for_a_graph(ours, given, fetches), shapes_of(shape), fetches, seed=seed)
        feed.fills_batch = not ours.graphs.any_batch  # the port may insist on it
        side: Traceable = graph_side(ours, feed.specs, fetches, providers)
        arguments, name, notes = _slots(side.inputs), ours.files[0].name, ours.source.notes
    else:
        from regraft.api.live_inputs import live_feed

        feed, arguments = live_feed(ours, given, shapes_of(shape), theirs.inputs or {}, seed)
        with within("the source"):
            side, name, notes = _live_side(ours, feed.specs, arguments, fetches), ours.name, ()
    if isinstance(theirs, Live):
        with within("the port"):
            port: Traceable | Dump = _live_side(
                theirs, theirs.inputs or dict.fromkeys(side.inputs, TensorSpec()), arguments
            )
    else:
        port = theirs.side
    models = ours, theirs if isinstance(theirs, Live) else None
    return Sides(side, port, feed, (name, theirs.name), (*ours.files, *theirs.files), notes, models)


def graph_side(
    opened: Opened,
    specs: Mapping[str, TensorSpec] | None = None,
    fetches: Sequence[str] = (),
    providers: Sequence[str] = (),
    strict_shapes: bool = True,
) -> GraphTracer:
    """`specs` are the inputs, if the user has named or shaped any."""
    survey = opened.survey(specs, fetches)
    if survey.blockers:
        opened.build(specs or {}, fetches)  # refuses, and lists them
    inputs, outputs = specs or survey.inputs, survey.outputs
    return GraphTracer(
        inputs, outputs, lambda fed: opened.build(fed, outputs, every=True), providers, not fetches, strict_shapes
    )


def module_side(path: Path) -> Traceable:
    """The PyTorch source that regraft has written."""
    live = run_python(path)
    assert live.inputs is not None
    return _live_side(live, live.inputs, _slots(live.inputs))


@dataclass(frozen=True)
class _Ready:
    """A port that needs nothing from the source."""

    side: GraphTracer | Dump
    name: str
    files: tuple[Path, ...] = ()

    @property
    def inputs(self) -> Mapping[str, TensorSpec] | None:
        return self.side.inputs if isinstance(self.side, GraphTracer) else None


def _open_source(given: Sequence[object], loading: Loading) -> Opened | Live:
    if len(given) == 1 and is_keras(given[0]) and not is_module(given[0]):
        raise RegraftError(
            "the source is a live Keras model, whose layers regraft reads only from a file",
            'save it with model.save("model.keras"), and give that file',
        )
    opened = _open("the source", given, loading, _ON_EITHER_SIDE)
    if isinstance(opened, Live) and not is_module(opened.function):
        raise RegraftError(
            f"the source must be {_ON_EITHER_SIDE}, and {opened.name} is none of these",
            "a function shows no layers, so it can only be the port: exchange the two",
        )
    chosen = [option for option, value in loading.items() if value not in (None, (), []) and option != "plugin"]
    if chosen and isinstance(opened, Live):
        raise RegraftError(f"--{chosen[0]} is about a graph in a file, and the source is a live module")
    if chosen and isinstance(given[0], Model):
        raise RegraftError(f"the model is already open: give {chosen[0]} to regraft.load")
    return opened


def _open_port(given: object, loading: Loading, providers: Sequence[str]) -> Live | _Ready:
    if isinstance(given, Mapping) and not callable(given):
        arrays = {str(name): feeds.cast(str(name), as_array(x), TensorSpec()) for name, x in given.items()}
        return _Ready(Dump("against", arrays), "activations")
    kinds = f"{_ON_EITHER_SIDE}, a function, or a mapping of its activations"
    opened = _open("the port", models_of(given), loading, kinds)
    if isinstance(opened, Live):
        return opened
    name = opened.files[0].name
    if opened.source.network is None:
        return _Ready(Dump(name, {key: x.numpy() for key, x in opened.source.weights.items()}), name, opened.files)
    side = graph_side(opened, providers=providers, strict_shapes=opened.strict_shapes)
    return _Ready(side, name, opened.files)


def _open(who: str, given: Sequence[object], loading: Loading, kinds: str) -> Opened | Live:
    paths = [each for each in given if isinstance(each, str | os.PathLike)]
    if given and len(paths) == len(given):
        scripts = list(filter(is_python_file, paths))
        if len(scripts) > 1:
            raise RegraftError(f"{who} can be only one Python file, and was given {len(scripts)}")
        if scripts:
            return open_python(scripts[0], [path for path in paths if path not in scripts])
        return open_model(paths, **loading)
    only = given[0] if len(given) == 1 else None
    if isinstance(only, Model):
        return open_model(only)
    if inspect.isclass(only):
        raise RegraftError(f"{who} is the class {only.__name__}: give an instance of it, with its weights loaded")
    if callable(only):
        return Live(only, getattr(only, "__name__", type(only).__name__))
    found = " and ".join(type(each).__name__ for each in given[:3]) or "nothing"
    raise RegraftError(f"{who} must be {kinds}; it was given {found}")


def _live_side(
    live: Live, inputs: Mapping[str, TensorSpec], arguments: Arguments, fetches: Sequence[str] = ()
) -> Traceable:
    """One that declares its inputs takes those, in order, whatever the source takes."""
    if live.inputs is not None:
        arguments = Arguments(_slots(live.inputs).values, "by position")
    if not is_module(live.function):
        return FunctionTracer(live.function, inputs, arguments)
    from regraft.runtime.recording.module_tracer import ModuleTracer

    return ModuleTracer(live.function, inputs, arguments, live.outputs, fetches)


def _slots(inputs: Mapping[str, TensorSpec]) -> Arguments:
    return Arguments({name: Slot(name) for name in inputs})


def _for_a_graph(opened: Opened, given: object, fetches: Sequence[str]) -> object:
    """A graph also takes a tuple of arrays in the order of its inputs."""
    if isinstance(given, tuple) and given and all(array_of(each) is not None and each.shape for each in given):
        names = list(opened.survey(None, fetches).inputs)
        if len(names) != len(given):
            raise RegraftError(f"input is a tuple of {len(given)}, and the source takes {', '.join(names) or 'none'}")
        return dict(zip(names, given, strict=True))
    return given
