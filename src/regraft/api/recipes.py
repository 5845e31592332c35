"""`regraft recipes`."""

from dataclasses import dataclass

from regraft.api.entry_point import entry_point
from regraft.core.result import Result
from regraft.core.summary import Summary
from regraft.recipe import lookup
from regraft.recipe.parser import Setting, parse


@dataclass(frozen=True)
class BuiltIn:
    """`text` is the recipe's TOML. For one that is `code`, it is its manual."""

    name: str
    about: str
    settings: dict[str, Setting]
    code: bool
    text: str


@dataclass(frozen=True)
class RecipeList(Result):
    recipes: list[BuiltIn]

    def summary(self) -> Summary:
        return Summary([], ("recipe", "about"), [(recipe.name, recipe.about) for recipe in self.recipes])


@entry_point
def recipes(name: str | None = None) -> RecipeList:
    """The built-in recipes, or only the one called `name`."""
    return RecipeList([_describe(each) for each in (lookup.names() if name is None else [str(name)])])


def _describe(name: str) -> BuiltIn:
    text = lookup.text_of(name)
    if name in lookup.CODE:
        return BuiltIn(name, text.splitlines()[0].rstrip("."), dict(lookup.code_recipe(name).settings), True, text)
    recipe = parse(text)
    return BuiltIn(name, recipe.about, dict(recipe.settings), False, text)
