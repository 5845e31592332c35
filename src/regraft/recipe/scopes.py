"""What the names in a recipe's expressions stand for, once there is a model."""

from collections.abc import Callable, Mapping
from typing import Any

from regraft.core.errors import RegraftError, nearest
from regraft.core.weights import Weights
from regraft.recipe.expressions import Scope, integer
from regraft.recipe.parser import Recipe, Value
from regraft.recipe.patterns import Captures, Pattern, Template


class Lazy(dict[str, Any]):
    """Values that are at hand, and a way to get the others when they are first asked for."""

    def __init__(self, values: Mapping[str, Any], otherwise: Callable[[str], Any]) -> None:
        super().__init__(values)
        self._otherwise = otherwise

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._otherwise(name))


def recipe_scope(recipe: Recipe, settings: Mapping[str, Value], source: Weights) -> Scope:
    """A `let` value is computed only if it is used, so it may speak of a part that this model lacks."""

    def search(text: str) -> list[Captures]:
        pattern = Pattern(text, recipe.tables)
        return [captures for name in source if (captures := pattern.match(name)) is not None]

    found = Lazy({}, search)

    def shape(text: str, asking: Scope) -> tuple[int, ...]:
        name = Template.parse(text, [*recipe.values, *settings, *asking])(asking)
        if name not in source:
            raise RegraftError(f"the source has no tensor {name}", nearest(name, source))
        return source[name].shape

    def largest(text: str, asking: Scope) -> int:
        numbers = [integer(value) for captures in found[text] for key, value in captures.items() if key[0] != "_"]
        if not numbers:
            raise RegraftError(f"{text} captures no number in the source")
        return max(numbers)

    functions = {"shape()": shape, "largest()": largest, "count()": lambda text, asking: len(found[text])}
    scope: Scope = Lazy({**settings, **functions}, lambda name: recipe.values[name](scope))
    return scope
