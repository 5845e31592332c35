"""A Keras model as its config describes it, in one form for every version."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec

Json = Any  # numbers, text, arrays and slices, in any nesting of lists, tuples and dicts
T = TypeVar("T")

STATE_THE_VERSION = (
    'give the version that saved it as "keras_version", in the outermost object of the JSON or in the attributes of '
    'the .h5: "3.8.0", "2.2.4", or "2.2.4-tf1.15" for the tf.keras of TensorFlow 1.15'
)


class Release(NamedTuple):
    """`tensorflow` is empty for the Keras of several backends, which ended with 2.3."""

    keras: tuple[int, ...]
    tensorflow: tuple[int, ...] = ()


@dataclass(frozen=True)
class Version:
    """The Keras that wrote the file, which decides each default.

    releases    all that may have written it, the latest first.
    old_weights the weights are laid out as in Keras 1, whatever wrote the config.
    flips       its convolutions were true convolutions, as Theano's are, and not correlations.
    on_theano   Theano made the weights, and so "same" padding has Theano's meaning.
    """

    releases: tuple[Release, ...]
    text: str
    old_weights: bool = False
    flips: bool = False
    on_theano: bool = False

    def since(self, *keras: int, tensorflow: tuple[int, ...] = ()) -> bool:
        """Whether it is at least this Keras, or else the tf.keras of at least this TensorFlow.

        It refuses if the file does not tell, so ask only where the answer changes a result.
        """
        answers = {x.keras >= keras or bool(tensorflow and x.tensorflow >= tensorflow) for x in self.releases}
        if len(answers) > 1:
            raise RegraftError(f"its result differs between versions, and the file is from {self}", STATE_THE_VERSION)
        return answers.pop()

    @property
    def is_tf(self) -> bool:
        """Whether it is tf.keras or Keras 3. It refuses as `since` does."""
        return self.since(2, 4, tensorflow=(1,))

    def candidates(self) -> list["Version"]:
        """One for each release."""
        return [replace(self, releases=(release,)) for release in self.releases]

    def __str__(self) -> str:
        return f"Keras {self.text}{' on Theano' if self.flips else ''}"


@dataclass(frozen=True)
class Output:
    """One result of one call of a layer."""

    layer: str
    call: int = 0
    slot: int = 0
    spec: TensorSpec = field(default=TensorSpec(), compare=False, repr=False)


@dataclass(frozen=True)
class Call:
    """The arguments with which a layer is called. An `Output` stands for each tensor."""

    args: tuple[Json, ...]
    kwargs: Mapping[str, Json] = field(default_factory=dict)


@dataclass(eq=False)
class Layer:
    """A layer, a model, or a node that only names a function.

    op       the name of its lowering: its class as Keras 2 calls it, or a function such as `tf.nn.relu`.
    is_custom the class is the user's own, even if Keras has one of that name.
    parts    the layers that it wraps, by their key in the config. A stack's cells are `cells/0` and so on.
    weights  the names of its tensors, by role.
    problem  why its weights could not be found, and what to do.
    """

    name: str
    class_name: str
    op: str
    config: dict[str, Json]
    is_function: bool = False
    is_custom: bool = False
    parts: dict[str, "Layer"] = field(default_factory=dict)
    graph: "LayerGraph | None" = None
    calls: list[Call] = field(default_factory=list)
    weights: dict[str, str] = field(default_factory=dict)
    problem: tuple[str, ...] = ()

    @property
    def children(self) -> list["Layer"]:
        return list((self.graph.layers if self.graph else self.parts).values())

    def walk(self) -> Iterator["Layer"]:
        """Itself, and every layer inside it."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class LayerGraph:
    """What makes a layer a model. `inputs` and `outputs` are each an `Output`, or lists and dicts of them."""

    layers: dict[str, Layer]
    inputs: Json
    outputs: Json


@dataclass(frozen=True)
class KerasNetwork:
    """`unused` are stored layers that the config does not have."""

    model: Layer
    version: Version
    unused: tuple[str, ...] = ()


def leaves(nested: Json, kind: type[T]) -> list[T]:
    """The items of one type, in Keras's order: that of a dict is by key."""
    if isinstance(nested, kind):
        return [nested]
    if isinstance(nested, slice):
        nested = [nested.start, nested.stop, nested.step]
    elif isinstance(nested, Mapping):
        nested = [nested[key] for key in sorted(nested)]
    return [leaf for item in nested for leaf in leaves(item, kind)] if isinstance(nested, list | tuple) else []


def mapped(nested: Json, kind: type[T], change: Callable[[T], object]) -> Json:
    """The same nesting, with each item of one type changed."""
    if isinstance(nested, kind):
        return change(nested)
    if isinstance(nested, Mapping):
        return {key: mapped(item, kind, change) for key, item in nested.items()}
    if isinstance(nested, slice):
        return slice(*mapped([nested.start, nested.stop, nested.step], kind, change))
    return type(nested)(mapped(item, kind, change) for item in nested) if type(nested) in (list, tuple) else nested
