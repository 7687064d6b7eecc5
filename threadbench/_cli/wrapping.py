"""``exec`` and ``doctor`` around a command. Their start-up adds to its time: keep it light."""

from __future__ import annotations

import gc
import os
import sys

from threadbench._errors import InputError


def execute(argv: list[str], profile: str | os.PathLike[str] | None) -> None:
    gc.disable()  # this process is about to be replaced, so collecting would be wasted time
    from threadbench._records import profile as profiles
    from threadbench._report.text import printable
    from threadbench._studies import apply

    if profile is None and not profiles.DEFAULT_PATH.exists():
        raise InputError(
            f"there is no {profiles.DEFAULT_PATH} here: run threadbench tune, or give --profile"
        )
    argv, environ, settings, notes = apply.prepare(
        profiles.read(profile or profiles.DEFAULT_PATH), argv
    )
    for note in notes:
        print(f"threadbench: {printable(note)}", file=sys.stderr, flush=True)
    apply.become(argv, environ, settings)


def watch(argv: list[str], as_json: bool) -> int:
    from threadbench._measure.foreground import Foreground

    program = Foreground(argv, output_to_stderr=as_json)
    # These load while the program starts, not before.
    from threadbench._measure.observer import observe
    from threadbench._report import findings
    from threadbench._studies import doctor_program

    seen = observe(program)
    found, facts = doctor_program.check(seen), doctor_program.facts(seen)
    if as_json:
        print(findings.as_json(found, facts), flush=True)
    else:
        print(f"\n{findings.as_text(found, facts)}", file=sys.stderr, flush=True)
    return program.exit_status()
