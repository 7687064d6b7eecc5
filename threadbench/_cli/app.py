"""The subcommands and their parser."""

from __future__ import annotations

from typing import Annotated

import typer

from threadbench import __version__
from threadbench._cli import compare, doctor, execute, info, listing, plot, report, run, sweep, tune
from threadbench._cli.options import SplitCommand
from threadbench._errors import InputError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("sweep", cls=SplitCommand)(sweep.command)
app.command("tune", cls=SplitCommand)(tune.command)
app.command("exec", cls=SplitCommand)(execute.command)
app.command("compare", cls=SplitCommand)(compare.command)
app.command("run")(run.command)
app.command("report")(report.command)
app.command("plot")(plot.command)
app.command("info")(info.command)
app.command("doctor", cls=SplitCommand)(doctor.command)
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


def dispatch() -> int:
    try:
        return app(prog_name="threadbench", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise InputError(error.format_message()) from None
    except typer.Abort:
        raise KeyboardInterrupt from None
