"""``threadbench exec``."""

from __future__ import annotations

import sys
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
) -> None:
    """Run a command under a tuned profile."""
    from threadbench._records import profile as profiles
    from threadbench._report.text import printable
    from threadbench._studies import apply

    given = options.trailing_command(context)
    if stray or not given:
        raise InputError("put the command after --, as in: threadbench exec -- python train.py")
    if profile is None and not profiles.DEFAULT_PATH.exists():
        raise InputError(
            f"there is no {profiles.DEFAULT_PATH} here: run threadbench tune, or give --profile"
        )
    argv, environ, settings, notes = apply.prepare(
        profiles.read(profile or profiles.DEFAULT_PATH), given
    )
    for note in notes:
        print(f"threadbench: {printable(note)}", file=sys.stderr, flush=True)
    apply.become(argv, environ, settings)
