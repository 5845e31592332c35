"""The decorator behind every table of ops."""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def registering(table: dict[str, Callable[..., Any]], ops: Collection[str]) -> Callable[[F], F]:
    def register(function: F) -> F:
        if taken := table.keys() & ops:
            raise ValueError(f"registered twice: {sorted(taken)}")
        table.update(dict.fromkeys(ops, function))
        return function

    return register


def import_modules(package: str) -> None:
    """All of a package's, in the order of their names, so that their ops are registered."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
