"""``threadbench exec``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from threadbench._cli import options
from threadbench._cli.options import option
from threadbench._errors import InputError


def command(
    context: typer.Context,
    stray: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", hidden=True)] = None,
    profile: Annotated[
        Path | None, option("--profile", "FILE", "By default threadbench.toml.")
    ] = None,
    threads: Annotated[
        str | None,
        option("--threads", "N", "Hold every pool to N threads, or with auto to the CPU budget."),
    ] = None,
    instances: Annotated[
        str | None,
        option("--instances", "N", "Run N copies, each on its own share of the cores and memory."),
    ] = None,
) -> None:
    """Run a command under a tuned profile, or a limit on its threads."""
    from threadbench._cli.wrapping import execute

    given = options.trailing_command(context)
    if stray or not given:
        raise InputError("put the command after --, as in: threadbench exec -- python train.py")
    execute(given, profile, threads, instances)
