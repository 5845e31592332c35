"""What each input of the source is for, which says what values are valid there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, is_float
from regraft.core.request import TensorSpec
from regraft.runtime.tracing.step_graph import AFFINE, MOVING, Step, StepGraph

Kind = Literal["real", "pixels", "tokens", "positions", "mask", "lengths", "setting", "flags"]

_KEEP_INDICES = MOVING | {"Add", "Clip", "Concat", "Expand", "Max", "Min", "Mod", "Slice", "Split", "Tile", "Where"}
_HOLD_TABLE = frozenset(["Cast", "DequantizeLinear", "Identity"])
_TAKE_LENGTHS = {"GRU": 4, "LSTM": 4, "RNN": 4, "ReverseSequence": 1}  # at which of their inputs


@dataclass(frozen=True)
class Role:
    """`number` counts the tokens or the pixel levels, or is a setting's value, or a mask's at real positions."""

    kind: Kind
    number: int = 0


@dataclass(frozen=True)
class _Input:
    """`dtypes` are those that the two sides take. `given` is the user's array, if there is one."""

    name: str
    shape: tuple[int, ...]
    dtypes: Sequence[DType]
    given: Array | None
    other_shapes: Sequence[tuple[int, ...]]
    graph: StepGraph

    @property
    def whole(self) -> bool:
        return not all(map(is_float, self.dtypes))

    @property
    def binary(self) -> bool:
        return self.given is not None and bool(np.isin(self.given, (0, 1)).all())

    def called(self, pattern: str) -> bool:
        return re.search(pattern, self.name, re.IGNORECASE) is not None


def input_roles(
    specs: Mapping[str, TensorSpec],
    port_dtypes: Mapping[str, DType | None],
    given: Mapping[str, Array],
    graph: StepGraph,
) -> dict[str, Role]:
    """`specs` have all their sizes. `port_dtypes` are what the port takes for them."""
    shapes = {name: tuple(size or 0 for size in spec.shape or ()) for name, spec in specs.items()}
    roles = {}
    for name, spec in specs.items():
        dtypes = [dtype for dtype in (spec.dtype, port_dtypes.get(name)) if dtype is not None]
        others = [shape for other, shape in shapes.items() if other != name]
        subject = _Input(name, shapes[name], dtypes, given.get(name), others, graph)
        roles[name] = next(filter(None, (rule(subject) for rule in _RULES)), Role("real"))
    return roles


def _text(x: _Input) -> Role | None:
    return Role("flags") if STRING in x.dtypes else None


def _switch(x: _Input) -> Role | None:
    """A lone flag is off, and so is dropout."""
    if x.whole:
        return Role("setting", 0) if np.dtype(bool) in x.dtypes and np.prod(x.shape) == 1 else None
    if x.shape:
        return None
    if (off := _dropout_off(x.graph, x.name)) is not None:
        return Role("setting", off)
    return Role("setting", int(x.called("keep") or not x.called("drop"))) if x.called("keep|drop|prob") else None


def _named_mask(x: _Input) -> Role | None:
    """PyTorch's `key_padding_mask` is true at the padding."""
    if len(x.shape) != 2 or not x.called("mask") or not (x.given is None or x.binary):
        return None
    if x.given is not None and x.given.size:
        return Role("mask", int(x.given[:, 0].any() or x.given[:, -1].all()))
    return Role("mask", int(not (x.called("pad") and np.dtype(bool) in x.dtypes)))


def _indices(x: _Input) -> Role | None:
    rows = min(_table_sizes(x.graph, x.name), default=0)
    if x.called("position|^pos(_|$)") and (rows or x.whole) and len(x.shape) in (1, 2):
        return Role("positions", rows)
    return Role("tokens", rows) if rows else None


def _unnamed_mask(x: _Input) -> Role | None:
    """Ones and zeros, one for each position of another input."""
    beside = len(x.shape) == 2 and any(shape[:2] == x.shape for shape in x.other_shapes)
    if x.given is None:
        return Role("mask", 1) if beside and x.whole else None
    return Role("mask", 1) if beside and x.binary and x.given[:, :1].all() else None


def _lengths(x: _Input) -> Role | None:
    """One whole number for each row of a sequence."""
    if len(x.shape) != 1 or not x.whole or not any(x.shape[0] in shape[:2] for shape in x.other_shapes if shape[1:]):
        return None
    read = any(
        step.op in _TAKE_LENGTHS and name in step.inputs[_TAKE_LENGTHS[step.op] :][:1]
        for name, step in _uses(x.graph, x.name)
    )
    return Role("lengths") if read or x.called("len") else None


def _pixels(x: _Input) -> Role | None:
    if not x.whole or len(x.shape) < 3 or np.dtype(bool) in x.dtypes or x.binary or x.called("mask"):
        return None
    return Role("pixels", 128 if np.dtype(np.int8) in x.dtypes else 256)


def _flags(x: _Input) -> Role | None:
    """Whole numbers of no known meaning, and given numbers that only go with other inputs, as a size does."""
    if x.whole or x.binary:
        return Role("flags")
    small = x.given is not None and x.other_shapes and (not x.shape or (len(x.shape) < 3 and not np.any(x.given % 1)))
    return Role("flags") if small else None


_RULES = (_text, _switch, _named_mask, _indices, _unnamed_mask, _lengths, _pixels, _flags)


def _uses(graph: StepGraph, name: str) -> Iterator[tuple[str, Step]]:
    """Each step that reads an input, or a tensor that still holds its numbers, and the name that it reads."""
    waiting, seen = [name], {name}
    while waiting:
        name = waiting.pop()
        for step in graph.readers(name):
            yield name, step
            later = set(step.outputs) - seen if step.op in _KEEP_INDICES else set()
            seen |= later
            waiting += later


def _table_sizes(graph: StepGraph, name: str) -> Iterator[int]:
    """The rows of each embedding that an input indexes."""
    for read, step in _uses(graph, name):
        table = list(graph.earlier(step.inputs[0], _HOLD_TABLE))[-1]
        if step.op in ("Gather", "GatherND") and step.inputs[1] == read and table in graph.stored:
            yield graph.stored[table].shape[step.attrs.get("axis", 0)]
        elif step.op == "OneHot" and step.inputs[0] == read and step.inputs[1] in graph.stored:
            yield int(graph.stored[step.inputs[1]].numpy().flat[0])


def _dropout_off(graph: StepGraph, name: str) -> int | None:
    """TensorFlow's mask is `floor(keep + noise)` or `noise >= rate`, whatever the input is called."""
    for step in graph.readers(name):
        if step.op == "Add" and [later.op for later in graph.readers(step.output)] == ["Floor"]:
            return 1
        if step.op == "GreaterOrEqual" and _is_random(graph, step.inputs[0]):
            return 0
        if step.op == "Sub" and step.inputs[1] == name and (off := _dropout_off(graph, step.output)) is not None:
            return 1 - off
    return None


def _is_random(graph: StepGraph, name: str) -> bool:
    return graph.op(list(graph.earlier(name, AFFINE | MOVING))[-1]).startswith("RandomUniform")
