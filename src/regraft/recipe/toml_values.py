"""Read the values of a recipe's TOML tables, and refuse keys and types that mean nothing."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from regraft.core.errors import RegraftError, nearest, within
from regraft.core.transforms import STEPS, Shape, Steps, Transform, rearrange
from regraft.recipe.expressions import Evaluate, Expression, Scope, integer, number
from regraft.recipe.patterns import Template

T = TypeVar("T")
Table = Mapping[str, Any]

_NOUNS = {str: "text in quotes", bool: "true or false", int: "an integer", list: "a list", dict: "a table"}


def check_keys(table: Table, known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            raise RegraftError(f"unknown key {key}", nearest(key, known) or f"known: {', '.join(known)}")


def field(table: Table, key: str, kind: type[T], default: T) -> T:
    value: T = table.get(key, default)
    if type(value) is not kind:
        raise RegraftError(f"`{key}` must be {_NOUNS[kind]}")
    return value


def one_or_many(table: Table, key: str, kind: type[T]) -> list[T]:
    value = table.get(key, [])
    items = value if isinstance(value, list) else [value]
    if any(type(item) is not kind for item in items):
        raise RegraftError(f"`{key}` must be {_NOUNS[kind]}, or a list of those")
    return items


def _scalar(value: object, known: Collection[str], check: Callable[[object], object]) -> Evaluate:
    if isinstance(value, str):
        expression = Expression.parse(value, known)
        return lambda scope: check(expression(scope))
    check(value)
    return lambda scope: value


def integers(value: object, known: Collection[str]) -> Evaluate:
    """A list of integers or expressions, one of those alone, or one expression for a whole shape."""

    def check(found: object) -> Shape:
        return tuple(map(integer, found if isinstance(found, tuple) else [found]))

    if isinstance(value, str):
        return _scalar(value, known, check)
    items = [_scalar(item, known, integer) for item in (value if isinstance(value, list) else [value])]
    return lambda scope: tuple([item(scope) for item in items])


def _argument(parameter: inspect.Parameter, value: object, known: Collection[str]) -> Evaluate:
    if parameter.annotation is str:
        if not isinstance(value, str):
            raise RegraftError(f"{value!r} must be {_NOUNS[str]}")
        if parameter.name == "formula":  # Its stars are products, and no wildcards.
            return lambda scope: value
        if parameter.name == "pattern":
            rearrange.parse(value)
        return Template.parse(value, known)
    if parameter.annotation in (Shape, Shape | None):
        return integers(value, known)
    if parameter.annotation == Steps:
        return _inner_steps(value, known)
    return _scalar(value, known, number if parameter.annotation is float else integer)


def _inner_steps(value: object, known: Collection[str]) -> Evaluate:
    tables = one_or_many({"steps": value}, "steps", dict)
    for table in tables:
        check_keys(table, STEPS)
    steps = [RuleStep.parse(name, item, known) for table in tables for name, item in table.items()]
    return lambda scope: tuple(step.bind(scope)[0] for step in steps)


def _in_words(value: object) -> str:
    if isinstance(value, Transform):
        return " ".join([value.step, *(f"{key}={_in_words(item)}" for key, item in value.arguments.items())])
    return f"[{', '.join(map(_in_words, value))}]" if isinstance(value, tuple) else str(value)


@cache
def _parameters(step: str) -> list[inspect.Parameter]:
    return list(inspect.signature(STEPS[step]).parameters.values())


@dataclass(frozen=True)
class RuleStep:
    """A transform whose arguments are expressions, which each tensor may give other values."""

    kind: type[Transform]
    arguments: Mapping[str, Evaluate]

    @classmethod
    def parse(cls, name: str, value: object, known: Collection[str]) -> "RuleStep":
        """The first parameter may be written without its name."""
        parameters = _parameters(name)
        named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        rest = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
        with within(name):
            if not named:
                if value is not True:
                    raise RegraftError(f"write {name} = true")
                return cls(STEPS[name], {})
            given = value if isinstance(value, dict) else {next(iter(named)): value}
            if rest is None:
                check_keys(given, named)
            needed = [key for key, parameter in named.items() if parameter.default is parameter.empty]
            if missing := [key for key in needed if key not in given]:
                example = ", ".join(f"{key} = ..." for key in needed)
                raise RegraftError(f"`{missing[0]}` is missing", f"write {name} = {{ {example} }}")
            kinds = {key: parameter for key in given if (parameter := named.get(key, rest))}
            return cls(STEPS[name], {key: _argument(kinds[key], item, known) for key, item in given.items()})

    def bind(self, scope: Scope) -> tuple[Transform, str]:
        """The transform, and the same in words."""
        with within(self.kind.step):
            arguments = {key: evaluate(scope) for key, evaluate in self.arguments.items()}
        words = [_in_words(value) for value in arguments.values()]
        if len(words) > 1:
            words = [f"{key}={word}" for key, word in zip(arguments, words, strict=True)]
        return self.kind(**arguments), " ".join([self.kind.step, *words])
