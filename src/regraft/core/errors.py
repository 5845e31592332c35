"""Refusals, and the pieces that their messages are made of."""

import difflib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from regraft.core.text import printable

AGAIN = "copy or download it again"  # the remedy for any damaged file
UNWRITTEN = "nothing was written; without --verify the file is written unchecked"


class RegraftError(Exception):
    """regraft cannot be right, and says why.

    The first argument says what is wrong and where. Each further one is a line below it: details, then what to try.
    Control characters are escaped, so a name from a model can be put into any line as it is.
    """

    def __init__(self, summary: str, *lines: str) -> None:
        super().__init__(summary, *lines)

    def __str__(self) -> str:
        return "\n  ".join(printable(line) for line in self.args if line)

    def within(self, place: object) -> "RegraftError":
        """The same refusal, with the file, layer or rule that it arose in."""
        return RegraftError(f"{place}: {self.args[0]}", *self.args[1:])


@contextmanager
def within(place: object, only: type[RegraftError] = RegraftError) -> Iterator[None]:
    """Refusals that arise in the block begin with `place`."""
    try:
        yield
    except only as error:
        raise error.within(place) from error.__cause__


def some(items: Iterable[str], limit: int = 10) -> list[str]:
    """The first few of a list that may be long, and how many more there are."""
    everything = list(items)
    hidden = len(everything) - limit
    return everything if hidden <= 1 else [*everything[:limit], f"and {hidden:,} more"]


def nearest(name: str, known: Iterable[str]) -> str:
    """A line that suggests what a misspelt name was meant to be. Empty if nothing is close."""
    close = difflib.get_close_matches(name, list(known), n=3)
    return f"did you mean {' or '.join(close)}?" if close else ""


def one_of(choices: Iterable[object]) -> str:
    return f"choose one of: {', '.join(map(str, choices))}"


def check_choice(flag: str, given: str | None, choices: Collection[str]) -> None:
    """None is a flag that was not given."""
    if given is not None and given not in choices:
        raise RegraftError(f"--{flag} {given}: there is no such choice", one_of(choices))


@contextmanager
def refusing_os_errors() -> Iterator[None]:
    """Turn what the system denies (a missing file, a full disk, memory, stack) into a refusal. Also a decorator."""
    try:
        yield
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        raise RegraftError(f"{place}{error.strerror or error}") from error
    except MemoryError as error:
        raise RegraftError("there is not enough memory", str(error)) from error
    except RecursionError as error:
        raise RegraftError("the model or the recipe is nested too deeply") from error


def no_such_signature(wanted: str, known: Collection[str]) -> RegraftError:
    there = f"it has {', '.join(some(known))}" if known else "it has none: leave out --signature"
    return RegraftError(f"the model has no signature {wanted}", there, nearest(wanted, known))


def undecided_signature(names: Iterable[str]) -> RegraftError:
    choices = one_of(some(f"--signature {name}" for name in names))
    return RegraftError("it has several signatures, and none is the default", choices)
