"""The little of Python that generated code is made of.

An expression is built as it would be written: `F.relu(x + 1)`, `x[:, 0].sum(dim=1)`. Text from a model can only get in
as a string literal, or as the `hint` of a variable or member, from which `naming` makes an identifier.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, Literal, TypeAlias

import numpy as np

# An expression, or a value of Python's that `expr` spells as a literal.
Syntax: TypeAlias = "Expr | float | str | slice | EllipsisType | np.generic | Sequence[Syntax] | None"


def _operator(symbol: str, swapped: bool = False) -> Callable[["Expr", Syntax], "Expr"]:
    return lambda self, other: binary(symbol, other, self) if swapped else binary(symbol, self, other)


class Expr:
    """Expressions are equal if they are spelt alike, from the same variables and members."""

    __array_ufunc__ = None
    __iter__ = None

    def __init__(self, form: str, text: str = "", parts: Iterable[Syntax] = ()) -> None:
        self.form, self.text, self.parts = form, text, tuple(map(expr, parts))

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and (self.form, self.text, self.parts) == (other.form, other.text, other.parts)

    def __hash__(self) -> int:
        return hash((self.form, self.text, self.parts))

    def __getattr__(self, name: str) -> "Expr":
        if name.startswith("_"):
            raise AttributeError(name)
        return self.attribute(name)

    def attribute(self, name: str) -> "Expr":
        assert name.isidentifier(), name
        return Expr("attribute", name, [self])

    def __call__(self, *args: Syntax, **keywords: Syntax) -> "Expr":
        """A keyword whose value is None is left out."""
        named = [Expr("keyword", name, [value]) for name, value in keywords.items() if value is not None]
        return Expr("call", "", [self, *args, *named])

    def __getitem__(self, index: Syntax) -> "Expr":
        return Expr("index", "", [self, *(index if isinstance(index, tuple) else [index])])

    def __neg__(self) -> "Expr":
        return Expr("unary", "-", [self])

    def __invert__(self) -> "Expr":
        return Expr("unary", "~", [self])

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", swapped=True)
    __mod__, __matmul__ = _operator("%"), _operator("@")


class Symbol(Expr):
    """Something that is named late, when all the names in its scope are known. `text` is then its identifier."""

    def __init__(self, form: str, hint: str) -> None:
        super().__init__(form)
        self.hint = hint

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


class Var(Symbol):
    """A local variable.

    holds   a tensor's dtype, or "number" or "list". A name is only handed on between variables that hold the same.
    mutable it is assigned more than once, by a loop or by both arms of a condition.
    role    a name for what it is to the code around it, such as "shortcut", which is better than any other.
    public  its name means something to the user: it is an input or an output of the model.
    """

    def __init__(self, hint: str, holds: str, mutable: bool = False) -> None:
        super().__init__("variable", hint)
        self.holds, self.mutable, self.role, self.public = holds, mutable, "", False


def name(identifier: str) -> Expr:
    """A built-in, an import or a helper. Never text from a model."""
    assert identifier.isidentifier(), identifier
    return Expr("name", identifier)


def expr(value: Syntax) -> Expr:
    """Python's own values become literals."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return Expr("tuple" if isinstance(value, tuple) else "list", "", value)
    if isinstance(value, slice):
        return Expr("slice", "", [value.start, value.stop, value.step])
    if isinstance(value, np.generic):
        return expr(plain(value))
    if isinstance(value, str):
        return Expr("string", value)
    if value is None or value is ... or isinstance(value, bool):
        return Expr("name", "..." if value is ... else str(value))
    assert isinstance(value, int | float), value
    if value < 0:
        return -expr(-value)
    if isinstance(value, float) and not math.isfinite(value):
        return torch.nan if math.isnan(value) else torch.inf
    return Expr("number", repr(value).replace("e+", "e"))


torch, nn, F = name("torch"), name("nn"), name("F")
NONE = name("None")
# Stands for a tensor in scope, usually the function's argument. New tensors take their device and dtype from it.
# Until it is replaced, its text only gives it a width.
ANCHOR = Expr("anchor", "x" * 8)


def plain(number: np.generic) -> Any:
    """A NumPy scalar as Python's. A float32 gets its shortest spelling: 0.1, and not 0.10000000149011612."""
    if not isinstance(number, np.float32):
        return number.item()
    short = float(str(number))
    return short if abs(short) < 1e38 else float(number)  # rounded up, the largest float32 would overflow


def as_float32(number: float) -> float:
    """Rounded as an attribute of ONNX's is."""
    rounded: float = plain(np.float32(number))
    return rounded


def binary(symbol: str, left: Syntax, right: Syntax) -> Expr:
    return Expr("binary", symbol, [left, right])


def starred(items: Expr) -> Expr:
    return Expr("star", "", [items])


def walk(tree: Expr) -> Iterator[Expr]:
    """In the order of evaluation: a call's arguments come before what is called."""
    for part in (*tree.parts[1:], tree.parts[0]) if tree.form == "call" else tree.parts:
        yield from walk(part)
    yield tree


def replaced(tree: Expr, table: Mapping[Expr, Expr]) -> Expr:
    """`table` maps leaves to what takes their place."""
    if not tree.parts:
        return table.get(tree, tree)
    return Expr(tree.form, tree.text, [replaced(part, table) for part in tree.parts])


@dataclass(eq=False)
class Statement:
    """`value` is what is assigned, tested, counted over or returned. An `if` has two bodies, and a loop one.

    "start" assigns a loop's variable its first value.
    """

    form: Literal["assign", "start", "unpack", "append", "do", "return", "if", "while", "for"]
    targets: tuple[Var, ...]
    value: Expr
    bodies: tuple[list["Statement"], ...] = field(default=())

    def within(self) -> Iterator["Statement"]:
        """This statement and all that are nested in it."""
        yield self
        for body in self.bodies:
            yield from flattened(body)

    def reads(self) -> list[Var]:
        return [leaf for inner in self.within() for leaf in walk(inner.value) if isinstance(leaf, Var)]

    def rewrite(self, table: Mapping[Expr, Expr]) -> None:
        for inner in self.within():
            inner.value = replaced(inner.value, table)


def flattened(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield from statement.within()
