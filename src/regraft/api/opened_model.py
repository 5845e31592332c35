"""A model's files, opened with the options that every command shares."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypedDict

from regraft import formats, lower
from regraft.api.archives import open_source
from regraft.api.arguments import Pairs, PathLike, Several, path_of, paths_of, pins_of, several
from regraft.core import file_versions
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Plugins, Request, Shape, Survey, TensorSpec
from regraft.core.source import Channels, Selection, Source
from regraft.formats.record import Graphs
from regraft.lower.registry import load_plugins

if TYPE_CHECKING:
    from regraft.graph.common import Graph, Value

_IN_FLOAT = (
    "the quantised model is taken as a float one, which rounds nothing, so its results are only near the original's; "
    "inputs and outputs hold real numbers, which are scale * (integer - zero point)"
)


class Loading(TypedDict, total=False):
    """The options of `regraft.load`, which every function that reads a model takes too."""

    pin: Pairs
    signature: str | None
    phase: str | None
    stage: Several[str]
    level: int | None
    plugin: Several[PathLike]


class Feedable(ABC):
    """What inputs are gathered for: a model in files, or a live module."""

    files: tuple[Path, ...]

    @property
    @abstractmethod
    def channels(self) -> Channels: ...

    @property
    @abstractmethod
    def strict_shapes(self) -> bool: ...

    @abstractmethod
    def survey(self, inputs: Mapping[str, TensorSpec] | None = None, outputs: Sequence[str] = ()) -> Survey: ...

    def input_value(self, name: str, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> "Value | None":
        """An input as the graph reads it, if there is a graph."""
        return None

    def input_specs(self, shapes: Mapping[str, Shape | None], outputs: Sequence[str] = ()) -> dict[str, TensorSpec]:
        """`--shape`s as a request's inputs. One with no name is for the only input."""
        return {name or self.only_input("--shape", outputs): TensorSpec(shape) for name, shape in shapes.items()}

    def only_input(self, flag: str, outputs: Sequence[str] = (), taken: Sequence[str] = ()) -> str:
        left = [name for name in self.survey(dict.fromkeys(taken, TensorSpec()), outputs).inputs if name not in taken]
        if len(left) != 1:
            raise RegraftError(
                f"{flag} must say which input it is for, as NAME=...",
                f"inputs that have no value yet: {', '.join(left) or 'none'}",
            )
        return left[0]


@dataclass(frozen=True)
class Opened(Feedable):
    """`files` are all that must not be overwritten: the model's and the plugins'.

    `versions` are those of the model's files when they were opened. `dequantised` is as in a `Request`.
    """

    source: Source
    files: tuple[Path, ...]
    pins: Mapping[str, Array] = field(default_factory=dict)
    plugins: Plugins = field(default_factory=dict)
    versions: frozenset[file_versions.FileVersion] = frozenset()
    dequantised: bool = False

    @property
    def channels(self) -> Channels:
        return self.graphs.channels

    @property
    def strict_shapes(self) -> bool:
        return self.graphs.strict_shapes

    @cached_property
    def graphs(self) -> Graphs:
        return formats.graphs_of(self.source)

    def in_float(self) -> "Opened":
        """A quantised model as a float one, with a note that says so. Any other is itself."""
        if not self.source.is_quantised:
            return self
        return replace(self, source=replace(self.source, notes=(*self.source.notes, _IN_FLOAT)), dequantised=True)

    def survey(self, inputs: Mapping[str, TensorSpec] | None = None, outputs: Sequence[str] = ()) -> Survey:
        return lower.survey(self.graphs.front_end(), self.source, self._request(inputs or {}, outputs))

    def build(
        self,
        inputs: Mapping[str, TensorSpec],
        outputs: Sequence[str] = (),
        *,
        every: bool = False,
        carried: Iterable[str] = (),
    ) -> "Graph":
        file_versions.watch(self.versions)
        request = replace(self._request(inputs, outputs), every=every, carried=frozenset(carried))
        return lower.build(self.graphs.front_end(), self.source, request)

    def input_value(self, name: str, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> "Value":
        return next(x for x in self.build(inputs, outputs).model.graph.inputs if x.name == name)

    def input_specs(self, shapes: Mapping[str, Shape | None], outputs: Sequence[str] = ()) -> dict[str, TensorSpec]:
        if specs := super().input_specs(shapes, outputs):
            self._check_batches(specs, outputs)
        return specs

    def _check_batches(self, specs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> None:
        """A graph that has its batch size built in would pour the examples of another batch into one."""
        from regraft.graph.common import layer_of
        from regraft.graph.fixed_sizes import batch_fixer
        from regraft.graph.passes.standard_opset import standardise

        survey = self.survey(dict.fromkeys(specs, TensorSpec()), outputs)
        batches, dynamic = {}, dict(specs)
        for name, spec in survey.inputs.items():
            old, new = spec.shape or (), specs.get(name, TensorSpec()).shape or ()
            changed = len(old) == len(new) > 1 and old[0] != new[0] and (new[0] is None or self.strict_shapes)
            if changed and old[0] is not None:
                batches[name], dynamic[name] = old[0], TensorSpec((None, *new[1:]))
        if not batches or survey.blockers:
            return
        try:
            graph = self.build(dynamic, outputs)
        except RegraftError:  # the graph that was asked for is built next, and reports its own errors
            return
        with suppress(RegraftError):  # an ONNX file may compute a Reshape's target from constants
            graph = standardise(graph)
        if (node := batch_fixer(graph, batches.values())) is not None:
            (name, size), layer = next(iter(batches.items())), layer_of(node)
            raise RegraftError(
                f"--shape {name}: the graph has a batch of {size} built in, at {layer.name or layer.type}",
                "with another batch it would mix the examples or fail: keep that size, and run one batch at a time",
            )

    def _request(self, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> Request:
        return Request(
            inputs, tuple(dict.fromkeys(outputs)), self.pins, plugins=self.plugins, dequantised=self.dequantised
        )


class Loaded:
    """What `regraft.load` returns. Every function takes one in place of paths."""

    _opened: Opened


class HasStateDict(Protocol):
    def state_dict(self) -> Mapping[str, object]: ...


class SavesWeights(Protocol):
    def save_weights(self, filepath: str) -> None: ...


ModelLike = PathLike | Loaded | HasStateDict | SavesWeights | Mapping[str, object]


def models_of(given: object) -> tuple[object, ...]:
    """The paths of one model, or the model itself alone."""
    if given is None:
        return ()
    if isinstance(given, list | tuple | set | Iterator):
        return tuple(each for item in given for each in (item if isinstance(item, list | tuple) else [item]))
    return (given,)


def _open_object(given: Sequence[object], has_options: bool) -> Opened:
    from regraft.api.live_weights import is_live, live_source

    only = given[0] if len(given) == 1 else None
    if not isinstance(only, Loaded) and not is_live(only):
        found = " and ".join(type(each).__name__ for each in given[:3])
        wanted = "its paths, a regraft.Model, a torch.nn.Module, a Keras model or a dict of tensors"
        raise RegraftError(f"a model is given as {wanted}, and not as {found}")
    if has_options:
        raise RegraftError(
            "the model is already open: give loading options, such as pin and signature, to regraft.load"
        )
    if isinstance(only, Loaded):
        file_versions.watch(only._opened.versions)
        return only._opened
    source = live_source(only)
    return Opened(source, source.files)


def open_model(
    paths: object,
    *,
    pin: Pairs = None,
    signature: str | None = None,
    phase: str | None = None,
    stage: Several[str] = None,
    level: int | None = None,
    plugin: Several[PathLike] = None,
) -> Opened:
    given, pins, plugin_files = models_of(paths), pins_of(pin), paths_of(plugin)
    selection = Selection(signature, phase, several(stage), level)
    if not all(isinstance(each, str | os.PathLike) for each in given):
        return _open_object(given, bool(pins or plugin_files) or selection != Selection())
    file_versions.watch(file_versions.versions_of(plugin_files))
    with file_versions.watching() as versions:
        source = open_source([path_of(each) for each in given], selection)
    file_versions.watch(versions)
    return Opened(source, source.files + plugin_files, pins, load_plugins(plugin_files), frozenset(versions))


def read_arrays(path: Path) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in formats.open_model([path], Selection()).weights.items()}
