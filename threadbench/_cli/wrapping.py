"""Running a user's command under ``exec`` or ``doctor``.

This module's start-up adds to the command's time, so its imports must stay light.
"""

from __future__ import annotations

import gc
import os
import sys
from typing import NoReturn

from threadbench._errors import InputError, shown


def execute(
    argv: list[str],
    profile: str | os.PathLike[str] | None,
    threads: str | None = None,
    instances: str | None = None,
) -> NoReturn:
    gc.disable()  # this process is about to be replaced, so collecting would be wasted time
    from threadbench._apply import fitting, matching, wrappers
    from threadbench._records import profile as profiles
    from threadbench._report.text import printable
    from threadbench._secrets import hidden
    from threadbench._settings.values import spell_all

    has_profile = profile is not None or profiles.DEFAULT_PATH.exists()
    if not has_profile and threads is None and instances is None:
        raise InputError(
            f"there is no {profiles.DEFAULT_PATH} here:"
            " run threadbench tune, or give --profile, --threads or --instances"
        )
    path = profile or profiles.DEFAULT_PATH
    read = profiles.read(path) if has_profile else None
    notes = []
    if read and profile is None and not matching.is_for(read, argv):
        notes.append(
            f"{path} was not applied, as it was tuned for {shown(read.evidence.target)}:"
            f" add --profile {path} to apply it to this command"
        )
        read = None
    argv, starts, applied, carriers, others = fitting.prepare(read, argv, threads, instances)
    notes += [f"applying {path}: {spell_all(applied)}"] if applied else []
    notes += [*others, *filter(None, [wrappers.check(argv, starts[0].environ, carriers)])]
    for note in notes:
        print(f"threadbench: {printable(hidden(note))}", file=sys.stderr, flush=True)
    if instances is None:
        fitting.become(argv, starts[0])
    from threadbench._apply.instances import run

    sys.exit(run(argv, starts))


def watch(argv: list[str], as_json: bool) -> int:
    import tempfile
    from pathlib import Path

    from threadbench._launch.foreground import Foreground
    from threadbench._launch.program import SAMPLES_VARIABLE
    from threadbench._runtimes.injection import with_injection

    with tempfile.TemporaryDirectory(prefix="threadbench-", ignore_cleanup_errors=True) as folder:
        environ = with_injection(os.environ) | {SAMPLES_VARIABLE: folder}
        program = Foreground(argv, environ, output_to_stderr=as_json)
        # These load while the program starts, not before.
        from threadbench._doctor import diagnosis, report
        from threadbench._doctor.advice import Advice
        from threadbench._doctor.observer import observe
        from threadbench._doctor.stack_samples import StackSamples, TorchTime

        seen = observe(program, Path(folder))
        seen.torch_time = TorchTime.read(folder)
        seen.stacks = StackSamples.read(folder)
    advice = Advice(argv, seen.port)
    findings = [advice.fitted(each) for each in diagnosis.of_program(seen)]
    facts = diagnosis.facts(seen, advice.tune_command)
    if as_json:
        print(report.as_json(findings, facts), flush=True)
    else:
        print(f"\n{report.as_text(findings, facts)}", file=sys.stderr, flush=True)
    return program.exit_status()
