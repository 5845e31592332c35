"""The traces of a saved `tf.function`: the arguments that each was made for, and the names of its tensors.

TensorFlow stores arguments and results as nests of lists, tuples and dicts (`StructuredValue`). The traced function
takes and returns their tensors in a row, those of a dict in the order of its sorted keys.
"""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from regraft.core.request import TensorSpec
from regraft.core.text import shape_text
from regraft.wire import tf_tensor
from regraft.wire.proto_message import Message

_NONE, _FLOAT, _INT, _STRING, _BOOL, _TENSOR_SPEC, _TYPE_SPEC = 1, 11, 12, 13, 14, 33, 34
_LIST, _TUPLE, _DICT, _NAMED_TUPLE = 51, 52, 53, 54
_TRAINING_FLAGS = ("training", "is_training", "train", "is_train")


@dataclass(frozen=True)
class Spec:
    """A tensor. `type` is None for one that is sparse, ragged or a variable."""

    type: TensorSpec | None
    name: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return "a composite tensor" if self.type is None else f"{self.type.dtype} {shape_text(self.type.shape)}"


Leaf = Spec | float | int | str | bytes | bool | None
Nest = Leaf | list["Nest"] | dict[str, "Nest"]


@dataclass(frozen=True)
class ConcreteFunction:
    """
    owner     the name of the `tf.function` on the root object.
    function  the name of this trace in the graph's library.
    captured  the objects that it takes after its arguments, such as variables.
    """

    owner: str
    function: str
    captured: Sequence[int]
    arguments: Mapping[str, Nest]
    defaults: Mapping[str, Nest]
    result: Nest

    def __str__(self) -> str:
        return f"{self.owner}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"

    @property
    def is_training(self) -> bool:
        return any(self.arguments.get(flag) in (True, 1) for flag in _TRAINING_FLAGS)

    @property
    def keeps_defaults(self) -> bool:
        return all(_specs(value) or value == self.defaults.get(name, value) for name, value in self.arguments.items())

    @property
    def inputs(self) -> dict[str, Spec]:
        """By their own names, as in a signature. Where those are missing or repeat, by their places in the nest."""
        specs = _specs(dict(self.arguments))
        counts = Counter(spec.name for spec in specs.values())
        named = {spec.name if spec.name and counts[spec.name] == 1 else path: spec for path, spec in specs.items()}
        return named if len(named) == len(specs) else specs

    @property
    def outputs(self) -> dict[str, Spec]:
        """Named as TensorFlow names them when the function becomes a signature."""
        if isinstance(self.result, dict):
            return _specs(self.result)
        listed = self.result if isinstance(self.result, list) else [self.result]
        return _specs({f"output_{index}": item for index, item in enumerate(listed)})


def trace_of(owner: str, function: str, concrete: Message, spec: Message) -> ConcreteFunction:
    """From a `SavedConcreteFunction`, and the `FunctionSpec` that holds Python's view of the parameters."""
    parameters = _mapping(_nest(spec.message(1)))
    names = [str(name) for name in _items(parameters.get("args"))]
    defaults = dict(zip(names[::-1], _items(parameters.get("defaults"))[::-1], strict=False))
    names = names[1:] if spec.integer(2) or names[:1] == ["self"] else names
    positional, keywords, *_ = [*_items(_nest(concrete.message(3))), None, None]
    arguments = {names[i] if i < len(names) else f"args_{i}": x for i, x in enumerate(_items(positional))}
    return ConcreteFunction(
        owner,
        function,
        concrete.integers(2),
        arguments | _mapping(keywords),
        defaults | _mapping(parameters.get("kwonlydefaults")),
        _nest(concrete.message(4)),
    )


def _items(nest: Nest) -> list[Nest]:
    return nest if isinstance(nest, list) else []


def _mapping(nest: Nest) -> dict[str, Nest]:
    return nest if isinstance(nest, dict) else {}


def _nest(value: Message) -> Nest:
    kind = value.fields[0].number if value.fields else _NONE
    if kind in (_LIST, _TUPLE):
        return [_nest(item) for item in value.message(kind).messages(1)]
    if kind == _DICT:
        entries = sorted(value.message(kind).messages(1), key=lambda entry: entry.text(1))
        return {entry.text(1): _nest(entry.message(2)) for entry in entries}
    if kind == _NAMED_TUPLE:
        return {pair.text(1): _nest(pair.message(2)) for pair in value.message(kind).messages(2)}
    return None if kind == _NONE else _leaf(value, kind)


def _leaf(value: Message, kind: int) -> Leaf:
    if kind == _TENSOR_SPEC:
        spec = value.message(kind)
        shapes = (tf_tensor.decode_shape(spec.buffer, part.start, part.end) for part in spec.parts(2))
        return Spec(TensorSpec(next(shapes, ()), tf_tensor.known_dtype(spec.integer(3))), spec.text(1))
    if kind == _TYPE_SPEC:
        return Spec(None)
    if kind == _STRING:
        return value.text(kind)
    if kind in (_BOOL, _INT):
        number = value.integer(kind)
        return bool(number) if kind == _BOOL else number >> 1 ^ -(number & 1)
    part = value.by_number[kind][-1]
    stored = bytes(value.buffer[part.start : part.end])
    return float(struct.unpack("<d", stored)[0]) if kind == _FLOAT and len(stored) == 8 else stored


def _specs(nest: Nest) -> dict[str, Spec]:
    """Its tensors in TensorFlow's order, each under its path."""

    def walk(item: Nest, path: tuple[str, ...]) -> Iterator[tuple[str, Spec]]:
        if isinstance(item, Spec):
            yield "/".join(path), item
        for key, inner in [*_mapping(item).items(), *enumerate(_items(item))]:
            yield from walk(inner, (*path, str(key)))

    return dict(walk(nest, ()))
