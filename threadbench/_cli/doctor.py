"""``threadbench doctor``."""

from __future__ import annotations

from typing import Annotated

import typer

from threadbench._cli import options
from threadbench._errors import InputError


def command(
    context: typer.Context,
    stray: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]", hidden=True)] = None,
    as_json: options.Json = False,
) -> int:
    """Say what slows this set-up or a program, and how to fix it.

    With -- COMMAND the program runs as usual, and the findings go to standard error.
    """
    if stray:
        raise InputError(f"put -- before the command: threadbench doctor -- {stray[0]} ...")
    if argv := options.trailing_command(context):
        from threadbench._cli.wrapping import watch

        return watch(argv, as_json)
    from threadbench._doctor import diagnosis, report
    from threadbench._records.environment import local_environment
    from threadbench._studies import info

    findings = diagnosis.of_set_up(*info.with_installed(local_environment()))
    print(report.as_json(findings) if as_json else report.as_text(findings))
    return 0
