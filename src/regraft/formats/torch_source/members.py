"""What a module holds as attributes (layers, parameters, buffers, blocks), and the classes that hold them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from regraft.core.tensor import Tensor
from regraft.core.transforms import Slice
from regraft.formats.torch_source.syntax import Expr, Statement, Symbol, Syntax, Var, expr, flattened, walk
from regraft.graph.common import Origin

REQUIRED = Expr("required")

# Kinds of member that a reader takes for the tail of the layer before them.
NORMS = frozenset(["bn", "gn", "norm", "rms"])
TAILS = NORMS | {"dropout", "prelu"}


@dataclass(frozen=True)
class Argument:
    """Without a default it is passed by position. With one it is passed by name, if it differs."""

    name: str
    value: Expr
    default: Expr = REQUIRED


@dataclass(frozen=True)
class Constructor:
    callee: Expr
    arguments: tuple[Argument, ...]

    @classmethod
    def of(cls, callee: Expr, defaults: Mapping[str, Syntax], **values: Syntax) -> "Constructor":
        arguments = (Argument(key, expr(value), expr(defaults.get(key, REQUIRED))) for key, value in values.items())
        return cls(callee, tuple(arguments))

    def call(self) -> Expr:
        leading = [argument.value for argument in self.arguments if argument.default == REQUIRED]
        named = {a.name: a.value for a in self.arguments if a.default not in (REQUIRED, a.value)}
        return self.callee(*leading, **named)

    def changed(self, values: Mapping[str, Syntax]) -> "Constructor":
        """With other values for those of these arguments that it has."""
        arguments = (Argument(a.name, expr(values.get(a.name, a.value)), a.default) for a in self.arguments)
        return Constructor(self.callee, tuple(arguments))


@dataclass(frozen=True)
class Stored:
    """A tensor of the weights file.

    origin  where it is from, if it is a weight that the source trains, or a part of one.
    filler  the source has no such tensor. It changes nothing, and is there because the layer must have one.
    """

    tensor: Tensor
    origin: Origin | None = None
    filler: bool = False

    @property
    def part(self) -> tuple[str, tuple[Slice, ...]] | None:
        """Which part of which weight it is. Two with the same part and the same values are one weight."""
        if self.origin is None:
            return None
        return self.origin.name, tuple(step for step in self.origin.steps if isinstance(step, Slice))

    def reshape(self, shape: Sequence[int]) -> "Stored":
        return Stored(self.tensor.reshape(shape), self.origin)

    def filler_of(self, number: int) -> "Stored":
        return Stored(Tensor.of(np.full(self.tensor.shape, number, self.tensor.dtype)), filler=True)


class Member(Symbol):
    """An attribute of a module.

    kind     "parameter", "buffer", "block", or a short name for a layer such as "conv".
    tensors  by their names inside the layer; "" for a parameter or a buffer itself.
    general  an equal layer of a more general class, for where it shares a place in a block with one of that class.
    contents for a block: each member of its class, and the member that has that place in this instance.
    """

    def __init__(self, hint: str, kind: str, constructor: Constructor, tensors: Mapping[str, Stored]) -> None:
        super().__init__("member", hint)
        self.kind, self.constructor, self.tensors = kind, constructor, dict(tensors)
        self.general: Constructor | None = None
        self.contents: dict[Member, Member] = {}

    def within(self, path: str) -> Iterator[tuple["Member", str]]:
        """Itself, if it lies at `path`, and all that it contains, each with its path."""
        yield self, path
        for place, member in self.contents.items():
            yield from member.within(f"{path}.{place.text}")


def members_in(body: Iterable[Statement]) -> list[Member]:
    """In the order of use."""
    leaves = (leaf for statement in flattened(body) for leaf in walk(statement.value))
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Member)))


@dataclass
class ModuleClass:
    """`arguments` are `__init__`'s, and `inputs` are `forward`'s.

    ties   the paths of attributes that are one tensor, as (copy, original).
    heads  the paths of the last layers, whose number of outputs is taken from the weights file.
    """

    name: Symbol
    inputs: list[Var]
    body: list[Statement]
    anchor: Expr | None
    arguments: list[Argument] = field(default_factory=list)
    ties: list[tuple[str, str]] = field(default_factory=list)
    heads: list[str] = field(default_factory=list)
