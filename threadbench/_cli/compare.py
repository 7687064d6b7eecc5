"""``threadbench compare``."""

from __future__ import annotations

import os
import shlex
import shutil
from typing import Annotated

import typer

from threadbench._cli import options
from threadbench._cli.options import option
from threadbench._errors import InputError, shown

_SIDE = "knobs or parameters, or a profile's file. May be repeated."


def _subject(word: str) -> str | list[str]:
    """Return an argument as it is if it names a target, suite or result, or else as an argv."""
    from threadbench._builtin.registry import BUILT_IN
    from threadbench._builtin.suites import is_suite

    source = word.rpartition(":")[0]
    is_file = word.lower().endswith((".json", ".yaml", ".yml")) and os.path.exists(word)
    if word in BUILT_IN or is_file or (source.endswith(".py") and os.path.isfile(source)):
        return word
    if len(word.split()) < 2 and (is_suite(word) or not shutil.which(word)):
        return word
    try:
        return shlex.split(word)
    except ValueError as error:
        raise InputError(f"cannot read the command {shown(word)}: {error}") from None


def _commands(argv: list[str], has_sides: bool) -> list[list[str]]:
    if has_sides or "--" not in argv:
        return [argv] if argv else []
    at = argv.index("--")
    if argv.count("--") > 1 or at in (0, len(argv) - 1):
        raise InputError("it is not clear where the second command begins: put each in quotes")
    return [argv[:at], argv[at + 1 :]]


def command(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FIRST [SECOND]", help="Targets, commands in quotes, results, or a suite."
        ),
    ] = None,
    a: Annotated[list[str] | None, option("--a", "KEY=VALUE", f"The first side's {_SIDE}")] = None,
    b: Annotated[list[str] | None, option("--b", "KEY=VALUE", f"The second side's {_SIDE}")] = None,
    git: Annotated[
        str | None, option("--git", "A..B", "Two revisions, such as main..HEAD.")
    ] = None,
    build: Annotated[
        str | None, option("--build", "COMMAND", "A shell command that prepares each revision.")
    ] = None,
    batch: options.Batch = None,
    given: options.Set = None,
    phase: options.Phase = None,
    backend: options.Backend = None,
    device: options.Device = None,
    filters: options.Filter = None,
    threshold: Annotated[
        str, option("--threshold", "PERCENT", "The least change that counts; 5% by default.")
    ] = "5%",
    fail: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with 1 if a row is slower or needs more memory."
        ),
    ] = False,
    name: Annotated[
        str | None,
        option("--format", "table|markdown|csv|html", "Markdown is a pull-request comment."),
    ] = None,
    on: options.On = None,
    slurm: options.Slurm = None,
    budget: options.Budget = None,
    timeout: options.Timeout = None,
    out: options.Out = None,
    resume: options.Resume = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    seed: options.Seed = 0,
) -> int:
    """Judge two commands, functions, settings, revisions or results.

    \b
    threadbench compare 'python old.py' 'python new.py'
    threadbench compare bench.py:solve --a blas=2 --b blas=1
    threadbench compare suite.yaml --git main..HEAD --fail-on-regression
    threadbench compare before.json after.json
    """
    from threadbench._cli import finish
    from threadbench._report import formats
    from threadbench._report.pages import comparison
    from threadbench._studies.compare.plan import BothSides
    from threadbench._studies.compare.study import Compare
    from threadbench._studies.study import Request

    if name and formats.checked(name) and as_json:
        raise InputError("give either --json or --format, not both")
    commands = _commands(options.trailing_command(context), bool(a or b or git))
    params = {} if batch is None else {"batch": batch}
    study = Compare(
        [*map(_subject, words or ()), *commands],
        Request.parse(budget, timeout, seed, out, resume, is_command=True),
        changes=(a or None, b or None),
        git=git,
        build=build,
        both=BothSides(params, given or (), filters or (), phase, backend, device),
        threshold=threshold,
    )
    ending = finish.run(study, dry_run, on, slurm)
    finish.show(study.recorder, ending, as_json, format=name)
    document = study.recorder.document
    regressed = fail and comparison.has_regression(document)
    return ending.status(regressed or finish.failed(document))
