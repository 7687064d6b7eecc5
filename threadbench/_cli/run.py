"""``threadbench run``."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from threadbench._cli import options
from threadbench._cli.options import option


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="SUITE", help="A YAML file, or quick, operators, models or threads."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        option("--set", "KEY=VALUES", "NAME.params.batch=8 changes one benchmark, repeats=5 all."),
    ] = None,
    filters: options.Filter = None,
    print_config: Annotated[
        bool, typer.Option("--print-config", help="Show the resolved suite and stop.")
    ] = False,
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
    """Measure a suite: a list of named benchmarks."""
    from threadbench._builtin.suites import read_suite, threads
    from threadbench._cli import finish
    from threadbench._records import files
    from threadbench._report import formats
    from threadbench._secrets import hidden
    from threadbench._studies.benchmarks import checked_benchmarks
    from threadbench._studies.study import Request
    from threadbench._studies.suite.study import SuiteStudy

    read = read_suite(name, overrides or (), filters or ())
    if print_config:
        checked_benchmarks(read)
        sys.stdout.write(hidden(read.as_yaml()))
        return 0
    is_threads = name == threads.NAME
    budget = budget or (threads.BUDGET if is_threads else None)
    study = SuiteStudy(read, Request.parse(budget, timeout, seed, out, resume, is_command=True))
    ending = finish.run(study, dry_run, on, slurm)
    page = None
    if is_threads and study.recorder.saved and not dry_run:
        page = finish.path_beside(study.recorder, ".html")
        files.write(page, formats.report({"": study.recorder.document}, "html").encode())
    finish.show(study.recorder, ending, as_json, beside=page)
    return ending.status(finish.failed(study.recorder.document))
