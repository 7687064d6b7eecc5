"""``threadbench tune``."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from threadbench._cli import options
from threadbench._cli.options import option
from threadbench._errors import InputError


@options.with_knob_flags(hidden=True)
def command(
    context: typer.Context,
    target: options.Target = None,
    batch: Annotated[str | None, option("--batch", "N", "The batch size.")] = None,
    given: Annotated[
        list[str] | None,
        option(
            "--set", "KEY=VALUES", "Fix or narrow a knob, or search a parameter or a {placeholder}."
        ),
    ] = None,
    phase: Annotated[str | None, option("--phase", "NAME", "By default a model's step.")] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    objective: Annotated[
        str,
        option(
            "--objective",
            "time|tail|cpu|throughput",
            "Time (the default), the 99th percentile, CPU-seconds, or the total of several copies.",
        ),
    ] = "time",
    metric: options.PrintedMetric = None,
    higher_is_better: options.HigherIsBetter = False,
    require: options.Require = None,
    load: options.Load = None,
    ready: options.Ready = None,
    check: Annotated[
        str | None, option("--check", "REGEX", "What this captures must match stock's.")
    ] = None,
    rtol: Annotated[
        float | None,
        option(
            "--rtol",
            "X",
            "How far numbers may differ: in --check, 1e-4 by default, and under precision, 0.05.",
        ),
    ] = None,
    max_memory: Annotated[
        str | None, option("--max-memory", "SIZE", "A trial above this, such as 8GB, cannot win.")
    ] = None,
    trials: Annotated[int, option("--trials", "N", "At most this many; 30 by default.")] = 30,
    sampler: Annotated[
        str,
        option(
            "--sampler",
            "threadbench|tpe|gp|random",
            "What proposes the trials: our Gaussian process (the default), or one of optuna's.",
        ),
    ] = "threadbench",
    steps: Annotated[
        int | None, option("--steps", "N", "Judge a torch command on its first N steps.")
    ] = None,
    save_profile: Annotated[
        Path | None,
        option("--save-profile", "FILE", "By default threadbench.toml, numbered if that exists."),
    ] = None,
    on: options.On = None,
    slurm: options.Slurm = None,
    budget: options.Budget = None,
    timeout: options.Timeout = None,
    out: options.Out = None,
    resume: options.Resume = False,
    in_place: options.InPlace = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    **knobs: str | None,
) -> int:
    """Find and confirm the best settings, and write a profile.

    For example: threadbench tune -- python train.py

    The knobs' flags of sweep work here too: --blas 1 fixes a knob, and --blas 1,2,4 narrows it.
    """
    from threadbench._cli import finish
    from threadbench._records import endings, files, profile
    from threadbench._records.schema import Shortfall
    from threadbench._report import setups
    from threadbench._report.pages.tuning_report import budget_wanted
    from threadbench._settings.ranges import assignments
    from threadbench._studies.study import Request
    from threadbench._studies.tune.options import MAX_TRIALS, TuneOptions
    from threadbench._studies.tune.study import Tune
    from threadbench._workloads.service import CommandOptions

    if save_profile and out and save_profile.resolve() == out.resolve():
        raise InputError(f"the result and the profile cannot both be {out}")
    profile.check_replaceable(save_profile or files.unused(profile.DEFAULT_PATH))
    tune = Tune(
        options.target_of(context, target),
        ({"batch": batch}, assignments(given or ())),
        knobs,
        Request.parse(budget, timeout, seed, out, resume, is_command=True, in_place=in_place),
        TuneOptions(
            phase=phase,
            backend=backend,
            device=device,
            objective=objective,
            for_command=CommandOptions(
                metric=metric,
                higher_is_better=higher_is_better,
                require=require,
                load=load,
                ready=ready,
            ),
            check=check,
            rtol=rtol,
            max_memory=max_memory,
            trials=trials,
            sampler=sampler,
            steps=steps,
        ),
    )
    ending = finish.run(tune, dry_run, on, slurm)
    document = tune.recorder.document
    study = None
    advice = None
    if document.tuning and not dry_run:
        study = f"the optuna study {os.path.relpath(document.tuning.study)}"
        if setups.chart(document):
            study = f"{finish.draw(tune.recorder)} and {study}"
        if document.complete:
            path = save_profile or (
                profile.default_path(document)
                if tune.recorder.resumed
                else files.unused(profile.DEFAULT_PATH)
            )
            profile.write(path, profile.of(document))
            tune.note_profile(path)
            flag = "" if path == profile.DEFAULT_PATH else f"--profile {shlex.quote(str(path))} "
            copies = document.tuning.settings.get("instances")
            flag += f"--instances {copies} " if copies else ""
            program = tune.target.name if document.asked.command else "COMMAND"
            how = f"threadbench exec {flag}-- {program}"
            remark = f": {how}" if document.tuning.gains else ", and is empty."
            advice = f"The profile is {path}{remark}"
    shortfall = endings.of(document)[1] if document.tuning else None
    further: dict[str, str] | None = None if shortfall is None else {}
    if shortfall is Shortfall.TRIALS:
        further = {"--trials": str(min(MAX_TRIALS, max(2 * trials, TuneOptions.trials)))}
    elif budget and not ending.interrupted and (wanted := budget_wanted(document.tuning)):
        further = {"--budget": wanted}
    finish.show(tune.recorder, ending, as_json, beside=study, advice=advice, further=further)
    return ending.status(any(r.status == "failed" and r.label == "stock" for r in document.rows))
