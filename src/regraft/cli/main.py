"""The `regraft` command: finds the subcommand, and turns what goes wrong into a message and an exit status."""

import atexit
import contextlib
import gc
import importlib
import io
import itertools
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

import regraft
from regraft.cli import terminal
from regraft.core.errors import RegraftError
from regraft.core.text import escaped

COMMANDS = ("inspect", "convert", "run", "diff", "verify", "port", "match", "inflate", "batch", "recipes", "demo")
REFUSED, INTERRUPTED = 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"regraft.cli.commands.{cmd_name}_command").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(regraft.__version__, prog_name="regraft", message="%(prog)s %(version)s")
def group() -> None:
    """Move trained neural networks between frameworks, with none of them installed, and prove that nothing changed.

    The files that you name together are one model, in any order. The exit status is 0 when done, 1 when diff, verify
    or port found a difference, and 2 when regraft refused.

    \b
    Example:
      regraft convert deploy.prototxt net.caffemodel -o net.onnx
    """


def main(args: Sequence[str] | None = None) -> NoReturn:
    run_command(group, args, "regraft")


def run_command(command: click.Command, args: Sequence[str] | None = None, name: str | None = None) -> NoReturn:
    """Run a click command, and report its errors as `regraft` does. The command may return its exit status."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
            signal.signal(number, signal.default_int_handler)  # so that unfinished outputs are taken back
    atexit.register(gc.freeze)  # collecting the imported modules at exit would take a fifth of a small conversion
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with terminal.showing_progress():
            sys.exit(command.main(args, prog_name=name, standalone_mode=False, windows_expand_args=False) or 0)
    except click.Abort:
        _fail(RegraftError("interrupted"), args, INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(REFUSED)
    except click.UsageError as error:
        hint = f"`{error.ctx.command_path} --help` says how to use it" if error.ctx else ""
        _fail(RegraftError(*error.format_message().split("\n"), hint), args)
    except RegraftError as error:
        if os.environ.get("REGRAFT_DEBUG"):
            raise
        _fail(error, args)
    except Exception as error:  # Python's own status would be 1, which means "they differ"
        if os.environ.get("REGRAFT_DEBUG"):
            raise
        hint = "this is a fault in regraft; REGRAFT_DEBUG=1 shows where"
        _fail(RegraftError(f"unexpected {type(error).__name__}: {error}", hint), args)


def _fail(error: RegraftError, args: Sequence[str] | None, status: int = REFUSED) -> NoReturn:
    """The arguments themselves are searched for --json, since the refusal may be that they could not be parsed."""
    click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", err=True)
    if "--json" in itertools.takewhile("--".__ne__, sys.argv[1:] if args is None else args):
        message, *details = (escaped(line) for line in error.args if line)
        with contextlib.suppress(OSError):
            click.echo(json.dumps({"error": {"message": message, "details": details}}))
    sys.exit(status)
