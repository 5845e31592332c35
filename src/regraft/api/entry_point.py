"""What every public function does around its work."""

import functools
from collections.abc import Callable
from numbers import Integral, Real
from types import NoneType
from typing import ParamSpec, TypeVar, get_args

import numpy as np

from regraft.api.opened_model import Loading
from regraft.core.errors import RegraftError, nearest, refusing_os_errors
from regraft.core.file_versions import watching

P = ParamSpec("P")
R = TypeVar("R")

# For an option of each plain type: the values that it takes, and what to call them.
_PLAIN: dict[type, tuple[tuple[type, ...], str]] = {
    str: ((str,), "text"),
    int: ((Integral,), "a whole number"),
    float: ((Real,), "a number"),
    bool: ((Integral, np.bool_), "True or False"),
}


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Refuse a wrong keyword, what the system denies, and a file that changes while it is read.

    An option whose annotation is one plain type is checked here, and None leaves it at its default. The others are
    checked where they are parsed, in `arguments`.
    """
    hints = dict(function.__annotations__)
    del hints["return"]
    hints.pop("paths", None)
    if hints.pop("loading", None):
        hints |= Loading.__annotations__

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> R:
        for name, value in list(options.items()):
            if name not in hints:
                raise RegraftError(f"{function.__name__} has no option {name}", nearest(name, hints))
            kind, *others = (each for each in get_args(hints[name]) or [hints[name]] if each is not NoneType)
            if others or kind not in _PLAIN:
                continue
            if value is None:
                del options[name]
            else:
                options[name] = _plain(name, value, kind)
        with refusing_os_errors(), watching():
            return function(*args, **options)

    return checked


def _plain(name: str, value: object, kind: type) -> object:
    accepted, wanted = _PLAIN[kind]
    if not isinstance(value, accepted):
        raise RegraftError(f"{name} takes {wanted}, and was given {type(value).__name__}")
    return kind(value)
