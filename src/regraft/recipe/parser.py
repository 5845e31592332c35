"""Read a recipe: format version 1, as docs/reference/recipe-format.md defines it.

Users store recipes, so whatever this version accepts keeps its meaning for ever. That is why every unknown key is
refused: a later version can then give it one. All that can be checked without a model is checked here.
"""

import keyword
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from regraft.core.errors import RegraftError, nearest, one_of, within
from regraft.recipe.expressions import Expression
from regraft.recipe.patterns import Pattern, Tables
from regraft.recipe.rules import SHAPES, Context, Rule, read_rules
from regraft.recipe.toml_values import Table, check_keys, field, one_or_many

VERSION = 1
MAX_VALUES = 50  # under [let], where each may wait for the one before
_LISTS = ("drop", "keep", "unfilled")
_KEYS = (
    "version",
    "about",
    "sources",
    *_LISTS,
    "unused",
    "suffix",
    "nest",
    "seed",
    "settings",
    "let",
    "tables",
    "require",
    "rule",
)
_UNUSED = ("error", "drop", "keep")

Value = bool | int | float | str


@dataclass(frozen=True)
class Setting:
    """What `--set` can change. With no default, it must be set."""

    default: Value | None
    choices: tuple[Value, ...]
    about: str

    def read(self, given: Value) -> Value:
        """Text from a command line gets the type of the default."""
        given = given.item() if isinstance(given, np.generic) else given
        example = self.choices[0] if self.choices else self.default
        if isinstance(example, str):
            value: Value = str(given)
        else:
            value = _typed(given) if isinstance(given, str) else given
            value = float(value) if isinstance(example, float) and type(value) is int else value
        if self.choices and value not in self.choices:
            raise RegraftError(f"{given} is not a choice", one_of(self.choices))
        if example is not None and type(value) is not type(example):
            raise RegraftError(f"{given} is not a value like {str(example).lower()}")
        return value


@dataclass(frozen=True)
class Recipe:
    about: str
    sources: tuple[str, ...]
    settings: Mapping[str, Setting]
    values: Mapping[str, Expression]
    tables: Tables
    requirements: tuple[tuple[Expression, str], ...]
    drop: tuple[Pattern, ...]
    keep: tuple[Pattern, ...]
    unfilled: tuple[Pattern, ...]
    unused: str
    nest: tuple[str, ...]
    seed: int
    rules: tuple[Rule, ...]


@dataclass(frozen=True)
class CodeRecipe:
    """A built-in recipe that the language cannot say: `port(source, plan, **settings)` fills the plan.

    `sources` are the named sources that it needs, or None if it takes any.
    """

    port: Callable[..., None]
    sources: tuple[str, ...] | None
    settings: Mapping[str, Setting]


def bind(settings: Mapping[str, Setting], given: Mapping[str, Value]) -> dict[str, Value]:
    """The value of each setting."""
    for name in sorted(given.keys() - settings.keys()):
        known = f"it has: {', '.join(settings)}" if settings else "it has none"
        raise RegraftError(f"there is no setting {name}", nearest(name, settings) or known)
    bound = {}
    for name, setting in settings.items():
        if (value := given.get(name, setting.default)) is None:
            raise RegraftError(f"the setting {name} has no default", setting.about, f"add --set {name}=VALUE")
        with within(f"the setting {name}"):
            bound[name] = setting.read(value)
    return bound


def parse(text: str) -> Recipe:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise RegraftError(f"not valid TOML: {error}") from None
    if (version := field(table, "version", int, VERSION)) != VERSION:
        raise RegraftError(f"the recipe has format version {version}, and this regraft reads {VERSION}", "upgrade it")
    check_keys(table, _KEYS)
    tables = {name: _words(name, words) for name, words in field(table, "tables", dict, {}).items()}
    settings = {name: _setting(name, value) for name, value in field(table, "settings", dict, {}).items()}
    values = _values(field(table, "let", dict, {}), settings)
    context = Context((*settings, *values), tables, field(table, "suffix", str, ""))
    drop, keep, unfilled = (tuple(Pattern(text, tables) for text in one_or_many(table, key, str)) for key in _LISTS)
    if (unused := field(table, "unused", str, "error")) not in _UNUSED:
        raise RegraftError(f"`unused` must be one of: {', '.join(_UNUSED)}")
    return Recipe(
        about=field(table, "about", str, ""),
        sources=tuple(one_or_many(table, "sources", str)),
        settings=settings,
        values=values,
        tables=tables,
        requirements=tuple(_requirement(item, context) for item in one_or_many(table, "require", dict)),
        drop=drop,
        keep=keep,
        unfilled=unfilled,
        unused=unused,
        nest=tuple(one_or_many(table, "nest", str)),
        seed=field(table, "seed", int, 0),
        rules=tuple(read_rules(one_or_many(table, "rule", dict), context)),
    )


def _typed(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) else text


def _words(name: str, words: object) -> dict[str, str | int]:
    if name == "int" or not isinstance(words, dict) or {type(word) for word in words.values()} - {str, int}:
        raise RegraftError(f"[tables.{name}] must map words to text or integers", "put a word with a dot in quotes")
    return words


def _check_name(name: str, taken: Table) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name) or name in (*SHAPES, *taken):
        raise RegraftError("this name is taken, or cannot stand in an expression")


def _setting(name: str, value: Any) -> Setting:
    with within(f"the setting {name}"):
        _check_name(name, {})
        table = value if isinstance(value, dict) else {"default": value}
        check_keys(table, ("default", "choices", "about"))
        setting = Setting(
            table.get("default"), tuple(field(table, "choices", list, [])), field(table, "about", str, "")
        )
        if not all(isinstance(item, Value | None) for item in (setting.default, *setting.choices)):
            raise RegraftError("it must be a number, text, true or false")
        return setting


def _values(table: Table, settings: Mapping[str, Setting]) -> dict[str, Expression]:
    if len(table) > MAX_VALUES:
        raise RegraftError(f"[let] has more than {MAX_VALUES} names")
    values: dict[str, Expression] = {}
    for name, text in table.items():
        with within(f"let {name}"):
            _check_name(name, settings)
            values[name] = Expression.parse(str(text), (*settings, *values))
    return values


def _requirement(table: Table, context: Context) -> tuple[Expression, str]:
    with within("require"):
        check_keys(table, ("that", "otherwise"))
        return Expression.parse(field(table, "that", str, ""), context.names), field(table, "otherwise", str, "")
