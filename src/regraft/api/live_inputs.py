"""From `input=`, `--input` and `--shape` to the inputs of a live source, which mostly declares none."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regraft.api.feeds import Feed, gather
from regraft.api.opened_model import Feedable
from regraft.api.python_files import Live, named_parameters
from regraft.core.errors import RegraftError
from regraft.core.request import Shape, Survey, TensorSpec
from regraft.core.source import Channels
from regraft.runtime import feeds
from regraft.runtime.recording.module_tracer import Module, suitable_dtype
from regraft.runtime.tracing.calls import Arguments, Slot, array_of, substituted


@dataclass(frozen=True)
class _Forward(Feedable):
    """A module's `forward`, as `gather` surveys it. If it needs nothing, an input with no name is for its `first`.

    An input whose name is none of its `parameters` stands for the next one that it needs.
    """

    needed: Mapping[str, TensorSpec]
    parameters: Sequence[str]
    first: str
    files: tuple[Path, ...] = ()
    channels: Channels = "usually first"
    strict_shapes: bool = True

    def survey(self, inputs: Mapping[str, TensorSpec] | None = None, outputs: Sequence[str] = ()) -> Survey:
        given = {name: self.needed.get(name, TensorSpec()) for name in inputs or ()}
        strangers = given.keys() - {*self.parameters, *self.needed}
        met = [name for name in self.needed if name not in given][: len(strangers)]
        specs = {name: spec for name, spec in self.needed.items() if name not in met} | given
        return Survey(specs or ({self.first: TensorSpec()} if self.first else {}), (), {})


def live_feed(
    live: Live, given: object, shapes: Mapping[str, Shape | None], theirs: Mapping[str, TensorSpec], seed: int
) -> tuple[Feed, Arguments]:
    """With no input and no shape, the module takes what the port declares, `theirs`."""
    order, needed = _parameters(live)
    values, by_position = _top_level(given, order)
    if values is not None:
        values, given = _with_slots(values)
    elif given is None and not shapes and live.inputs is None:
        needed = theirs or needed
    values = values or {}
    needed = {name: spec for name, spec in needed.items() if values.get(name, Slot(name)) == Slot(name)}
    feed = gather(_Forward(needed, order, "" if values else next(iter(order), "input")), given, shapes, seed=seed)
    slotted = _slots(values)
    values |= {name: Slot(name) for name in feed.specs if name not in slotted}
    if live.inputs is not None:
        return feed, _declared_arguments(live.name, live.inputs, values)
    feed.specs.update({name: _typed(live.function, name, feed) for name in feed.specs})
    in_order = {name: values[name] for name in order if name in values} | values
    return feed, Arguments(in_order, "by position" if by_position else "both" if given is None else "by name")


def _parameters(live: Live) -> tuple[list[str], Mapping[str, TensorSpec]]:
    """The names of all that `forward` takes, in order, and the inputs that it needs."""
    module: Module = live.function
    named = named_parameters(module.forward)
    needed = {each.name: TensorSpec() for each in named if each.default is each.empty}
    return list(live.inputs or [each.name for each in named]), live.inputs or needed


def _declared_arguments(module: str, declared: Mapping[str, TensorSpec], values: Mapping[str, object]) -> Arguments:
    if unknown := values.keys() - declared.keys():
        raise RegraftError(f"{module} has no input {min(unknown)}", f"its inputs: {', '.join(declared)}")
    return Arguments({name: values[name] for name in declared})


def _top_level(given: object, order: Sequence[str]) -> tuple[dict[str, object] | None, bool]:
    """The arguments by name, and whether they were given by position. None for what the command line gives."""
    if isinstance(given, Mapping):
        return dict(given), False
    listed = given if isinstance(given, list | tuple) else [given]
    if given is None or all(isinstance(each, str | os.PathLike) for each in listed):
        return None, False
    holds_arrays = isinstance(given, list | tuple) and _with_slots({"": given})[1]
    positional: Sequence[object] = given if holds_arrays and isinstance(given, tuple) else [given]
    if not holds_arrays and array_of(given) is None:
        positional = [feeds.cast("the input", given, TensorSpec())]
    names = [*order, *(f"input{at}" for at in range(len(order), len(positional)))]
    return dict(zip(names, positional, strict=False)), True


def _with_slots(arguments: Mapping[str, object]) -> tuple[dict[str, object], dict[str, object]]:
    """The arguments with a slot for each array and file, and those by slot. A flag stays an argument of both sides."""
    found: dict[str, object] = {}

    def slot(path: str, item: object) -> object:
        is_file = isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.isfile(item))  # noqa: PTH113
        if (value := item if is_file else array_of(item)) is None:
            return item
        found[path] = value
        return Slot(path)

    return {name: substituted(argument, slot, name) for name, argument in arguments.items()}, found


def _slots(nested: object) -> list[str]:
    names: list[str] = []
    substituted(nested, lambda _, item: names.append(item.name) if isinstance(item, Slot) else None)
    return names


def _typed(module: Module, name: str, feed: Feed) -> TensorSpec:
    """The first axis of an example is taken for a batch of any size."""
    spec = feed.specs[name]
    if name in feed.arrays:
        array = np.asarray(feed.arrays[name])
        shape = spec.shape or ((None, *array.shape[1:]) if array.ndim else ())
        return TensorSpec(shape, suitable_dtype(module, array.dtype))
    if spec.shape is None:
        raise RegraftError(
            f"the source is a live module, which does not declare the shape of {name}",
            f"give an example with --input {name}=FILE (in Python, input=), or a shape: --shape {name}=1,3,224,224",
        )
    return TensorSpec(spec.shape, suitable_dtype(module, spec.dtype or np.dtype(np.float32)))
