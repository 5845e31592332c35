from collections.abc import Iterator

import click

from regraft.api.recipes import RecipeList, recipes
from regraft.cli import options
from regraft.cli.terminal import show
from regraft.core.text import table


@click.command("recipes")
@click.argument("name", required=False)
@options.as_json
def command(name: str | None, as_json: bool) -> None:
    """List the built-in recipes, or print one to copy and edit.

    \b
    Examples:
      regraft recipes
      regraft recipes i3d > my-i3d.toml
    """
    show(recipes(name), as_json, _listing if name is None else lambda result: result.recipes[0].text.splitlines())


def _listing(result: RecipeList) -> Iterator[str]:
    rows = []
    for recipe in result.recipes:
        rows.append([recipe.name, recipe.about])
        for key, setting in recipe.settings.items():
            choices = f" ({', '.join(map(str, setting.choices))})" if setting.choices else ""
            rows.append(["", f"  --set {key}={setting.default}: {setting.about}{choices}"])
    yield from table(None, rows)
    yield ""
    yield "Use one with `regraft convert MODEL --recipe NAME -o OUT`, and read it with `regraft recipes NAME`."
