"""The decorator behind every table of ops."""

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
