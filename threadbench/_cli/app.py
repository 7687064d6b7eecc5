"""The entry point, where errors become one line and an exit status."""

from __future__ import annotations

import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from threadbench import __version__
from threadbench._cli import listing, plot, sweep
from threadbench._cli.options import SplitCommand
from threadbench._errors import InputError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("sweep", cls=SplitCommand)(sweep.command)
app.command("plot")(plot.command)
app.command("list")(listing.command)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Find, prove and apply the fastest CPU settings for numerical Python.

    Start with: threadbench sweep vgg19 --batch 1..256 --budget 3m
    """
    if version or context.invoked_subcommand is None:
        print(f"threadbench {__version__}" if version else context.get_help())
        raise typer.Exit


def _refuse(message: str) -> NoReturn:
    print(f"threadbench: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    # A scheduler's SIGTERM ends a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        status = app(prog_name="threadbench", standalone_mode=False)
        sys.stdout.flush()
    except InputError as error:
        _refuse(str(error))
    except typer.TyperException as error:
        _refuse(error.format_message())
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)
