"""From `input=`, `--input` and `--shape` to the inputs of a live source, which mostly declares none."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regraft.api.feeds import Feed, gather
from regraft.api.opened_model import Opened
from regraft.api.python_files import Live
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Shape, Survey, TensorSpec
from regraft.core.source import Source
from regraft.core.weights import Weights
from regraft.runtime import feeds
from regraft.runtime.recording.module_tracer import Module, suitable_dtype
from regraft.runtime.tracing.calls import Arguments, Slot, array_of, parameters_of, substituted


@dataclass(frozen=True)
class _Forward(Opened):
    """A module's `forward`, as `gather` surveys it. If it needs nothing, an input with no name is for its `first`.

    An input whose name is none of its `parameters` stands for the next one that it needs.
    """

    needed: Mapping[str, TensorSpec] = field(default_factory=dict)
    parameters: Sequence[str] = ()
    first: str = ""

    def survey(self, inputs: Mapping[str, TensorSpec] | None = None, outputs: Sequence[str] = ()) -> Survey:
        given = {name: self.needed.get(name, TensorSpec()) for name in inputs or ()}
        strangers = given.keys() - {*self.parameters, *self.needed}
        met = [name for name in self.needed if name not in given][: len(strangers)]
        ports = {name: port for name, port in self.needed.items() if name not in met} | given
        return Survey(ports or ({self.first: TensorSpec()} if self.first else {}), (), {})


def live_feed(
    live: Live, given: Any, shapes: Mapping[str, Shape | None], theirs: Mapping[str, TensorSpec], seed: int
) -> tuple[Feed, Arguments]:
    """With no input and no shape, the module takes what the port declares, `theirs`."""
    module: Module = live.function
    named = [each for each in parameters_of(module.forward) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    order = list(live.inputs or [each.name for each in named])
    needed = live.inputs or {each.name: TensorSpec() for each in named if each.default is each.empty}
    values, by_position = _top_level(given, order)
    if values is None:
        values = {}
        if given is None and not shapes and live.inputs is None and theirs:
            needed = theirs
    else:
        given = {}
        values = {name: _with_slots(name, value, given) for name, value in values.items()}
    needed = {name: port for name, port in needed.items() if name not in values or values[name] == Slot(name)}
    first = "" if values else next(iter(order), "input")
    feed = gather(
        _Forward(Source("", (), Weights({})), (), needed=needed, parameters=order, first=first),
        given,
        shapes,
        seed=seed,
    )
    feed.ports.update({name: _typed(module, name, feed, live.inputs is not None) for name in feed.ports})
    slotted = _slots(values)
    values |= {name: Slot(name) for name in feed.ports if name not in slotted}
    if live.inputs is not None:
        if unknown := values.keys() - live.inputs.keys():
            raise RegraftError(f"{live.name} has no input {min(unknown)}", f"its inputs: {', '.join(live.inputs)}")
        return feed, Arguments({name: values[name] for name in live.inputs})
    in_order = {name: values[name] for name in order if name in values} | values
    return feed, Arguments(in_order, "by position" if by_position else "both" if given is None else "by name")


def _top_level(given: Any, order: Sequence[str]) -> tuple[dict[str, object] | None, bool]:
    """The arguments by name, and whether they were given by position. None for what the command line gives."""
    if isinstance(given, Mapping):
        return dict(given), False
    listed = given if isinstance(given, list | tuple) else [given]
    if given is None or all(isinstance(each, str | os.PathLike) for each in listed):
        return None, False
    holds_arrays = isinstance(given, list | tuple) and _slots(_with_slots("", given, {}))
    positional = given if holds_arrays and isinstance(given, tuple) else [given]
    if not holds_arrays and array_of(given) is None:
        positional = [feeds.cast("the input", given, TensorSpec())]
    names = [*order, *(f"input{at}" for at in range(len(order), len(positional)))]
    return dict(zip(names, positional, strict=False)), True


def _with_slots(name: str, argument: object, found: dict[str, Array | os.PathLike[str]]) -> object:
    """Arrays and files move to `found`. Anything else, such as a flag, stays an argument of both sides."""

    def slot(path: str, item: Any) -> object:
        is_file = isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.isfile(item))  # noqa: PTH113
        if (value := item if is_file else array_of(item)) is None:
            return item
        found[path] = value
        return Slot(path)

    return substituted(argument, slot, name)


def _slots(nested: object) -> list[str]:
    names: list[str] = []
    substituted(nested, lambda _, item: names.append(item.name) if isinstance(item, Slot) else None)
    return names


def _typed(module: Module, name: str, feed: Feed, declared: bool) -> TensorSpec:
    """The first axis of an example is taken for a batch of any size."""
    port = feed.ports[name]
    if declared:
        return port
    if name in feed.arrays:
        array = np.asarray(feed.arrays[name])
        shape = port.shape or ((None, *array.shape[1:]) if array.ndim else ())
        return TensorSpec(shape, suitable_dtype(module, array.dtype))
    if port.shape is None:
        raise RegraftError(
            f"the source is a live module, which does not declare the shape of {name}",
            f"give an example with --input {name}=FILE (in Python, input=), or a shape: --shape {name}=1,3,224,224",
        )
    return TensorSpec(port.shape, suitable_dtype(module, port.dtype or np.dtype(np.float32)))
