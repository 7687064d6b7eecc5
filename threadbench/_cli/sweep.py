"""``threadbench sweep``."""

from __future__ import annotations

from typing import Annotated

import typer

from threadbench._cli import options
from threadbench._cli.options import option


@options.with_knob_flags()
def command(
    context: typer.Context,
    target: options.Target = None,
    batch: options.Batch = None,
    given: options.Set = None,
    phase: options.Phase = None,
    device: Annotated[
        str | None,
        option("--device", "NAMES", "cpu, cuda or cuda:N. By default the CPU and any GPU."),
    ] = None,
    backend: Annotated[
        str | None,
        option(
            "--backend",
            "NAMES",
            "torch, torch-compile, onnxruntime, jax, tensorflow: a curve each.",
        ),
    ] = None,
    no_tune: Annotated[bool, typer.Option("--no-tune", help="Measure stock alone.")] = False,
    metric: options.PrintedMetric = None,
    higher_is_better: options.HigherIsBetter = False,
    require: options.Require = None,
    load: options.Load = None,
    ready: options.Ready = None,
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
    """Measure curves: stock, tuned and CUDA side by side.

    A knob's flag makes it an axis in place of the search, as in --intra-op 1..8:1 or
    --conv stock,im2col,direct.
    """
    from threadbench._cli import finish
    from threadbench._settings.ranges import assignments
    from threadbench._studies.study import Request
    from threadbench._studies.sweep.study import Sweep
    from threadbench._workloads.service import CommandOptions

    sweep = Sweep(
        options.target_of(context, target),
        ({"batch": batch}, assignments(given or ())),
        knobs,
        Request.parse(budget, timeout, seed, out, resume, is_command=True, in_place=in_place),
        phase=phase,
        device=device,
        backend=backend,
        tune=not no_tune,
        for_command=CommandOptions(
            metric=metric,
            higher_is_better=higher_is_better,
            require=require,
            load=load,
            ready=ready,
        ),
    )
    ending = finish.run(sweep, dry_run, on, slurm)
    recorder = sweep.recorder
    picture = finish.draw(recorder) if recorder.saved and not dry_run else None
    finish.show(recorder, ending, as_json, beside=picture)
    return ending.status(finish.failed(recorder.document))
