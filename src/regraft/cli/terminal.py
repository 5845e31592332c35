"""Everything that is printed goes through here, so that a name from a model is always plain text."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import click

from regraft.core import progress
from regraft.core.errors import RegraftError
from regraft.core.result import Result
from regraft.core.text import printable

R = TypeVar("R", bound=Result)


def show(result: R, as_json: bool, report: Callable[[R], Iterable[str]]) -> None:
    """Print the JSON document, or the lines of the report. A result's `notes` go to standard error."""
    text = json.dumps(result.to_dict(), allow_nan=False) if as_json else "\n".join(map(printable, report(result)))
    try:
        click.echo(text)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` must not change the exit status
            raise RegraftError(f"standard output cannot be written: {error.strerror}") from None
    for note in getattr(result, "notes", ()):
        click.echo(f"note: {printable(note)}", err=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    token = progress.DISPLAY.set(_Bars() if sys.stderr.isatty() else progress.DISPLAY.get())
    try:
        yield
    finally:
        progress.DISPLAY.reset(token)


class _Bars:
    """One bar for each task under way. They vanish when the work is done."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)

    @contextmanager
    def __call__(self, description: str, total: float | None) -> Iterator[progress.Advance]:
        task = self._bars.add_task(printable(description), total=total)
        self._bars.start()
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()
