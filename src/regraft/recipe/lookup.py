"""Find a recipe: built in, or in a user's file. Only built-in recipes may be code."""

import importlib
import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from regraft.core.errors import RegraftError, nearest, within
from regraft.core.source import Source
from regraft.recipe.parser import CodeRecipe, Value, bind, parse
from regraft.recipe.plan import Plan
from regraft.recipe.planner import apply

# Each of these modules has a `RECIPE`, and its docstring is that recipe's manual.
CODE = {name: f"regraft.recipe.{name.replace('-', '_')}" for name in ("average", "lora-merge", "tensorpack")}
MAX_BYTES = 32 << 20
_FOLDER = Path(__file__).with_name("builtin")


def names() -> list[str]:
    return sorted([*CODE, *(file.stem for file in _FOLDER.glob("*.toml"))])


def text_of(name: str) -> str:
    """A built-in recipe's TOML, or its manual if it is code."""
    if name not in names():
        raise RegraftError(f"there is no built-in recipe {name}", nearest(name, names()) or _listing())
    if name in CODE:
        return f"{inspect.getdoc(importlib.import_module(CODE[name]))}\n"
    return (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")


def file_of(recipe: str | os.PathLike[str]) -> Path | None:
    """None for a built-in one. Those win over a file of the same name, which is then written `./NAME`."""
    return None if recipe in names() else Path(recipe).expanduser()


def code_recipe(name: str) -> CodeRecipe:
    recipe: CodeRecipe = importlib.import_module(CODE[name]).RECIPE
    return recipe


def use(
    recipe: str | os.PathLike[str], source: Source, plan: Plan, settings: Mapping[str, Value], seed: int | None
) -> None:
    path = file_of(recipe)
    if path is None and recipe in CODE:
        code = code_recipe(str(recipe))
        with within(str(recipe)):
            if code.sources is not None:
                _check_sources(code.sources, plan)
            bound = bind(code.settings, settings)
        code.port(source, plan, **bound)
        return
    text = _read(path) if path else text_of(str(recipe))
    with within(os.fspath(recipe)):
        parsed = parse(text)
        _check_sources(parsed.sources, plan)
        apply(parsed, plan, settings, seed)


def _check_sources(wanted: Sequence[str], plan: Plan) -> None:
    for label in plan.others:
        if label not in wanted:
            known = f"it takes: {', '.join(wanted)}" if wanted else f'a recipe names it in sources = ["{label}"]'
            raise RegraftError(f"it takes no source called {label}", known)
    for label in wanted:
        if label not in plan.others:
            raise RegraftError(f"it needs a source called {label}", f"add --source {label}=PATH")


def _read(path: Path) -> str:
    if not path.exists():
        beside = (str(file) for file in path.parent.glob("*.toml"))
        hint = nearest(str(path), [*names(), *beside]) or _listing()
        raise RegraftError(f"{path}: no such file, and no built-in recipe of that name", hint)
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise RegraftError(f"{path}: too large for a recipe, at more than {MAX_BYTES >> 20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RegraftError(f"{path}: a recipe is TOML in UTF-8, and this file is not", "save it as UTF-8") from None


def _listing() -> str:
    return f"the built-in recipes are {', '.join(names())}"
