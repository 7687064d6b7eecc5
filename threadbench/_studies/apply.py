"""Fitting a profile to this machine, and starting a command under it."""

from __future__ import annotations

import math
import os
import signal
from dataclasses import replace
from itertools import takewhile
from typing import NoReturn

from threadbench._machine.budget import cpu_budget
from threadbench._machine.identity import local_machine
from threadbench._machine.sysfs import format_cpus
from threadbench._measure.foreground import IGNORED_BY_PYTHON, cannot_run
from threadbench._records import profile as profiles
from threadbench._runtimes import launch
from threadbench._runtimes.pinning import pinning
from threadbench._settings.advice import how_to_apply, session_line
from threadbench._settings.knobs import THREAD_KNOBS
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.variables import allocator_library
from threadbench._workloads.command import filled

_USUAL_LIBRARIES = ("torch", "openblas")  # assumed for a profile that names none


def fitted(profile: profiles.Profile) -> tuple[Settings, list[str]]:
    """A profile's settings cut down to this machine, and what the user should know of that."""
    budget, tuned_on = cpu_budget(pinning.unpinned()), profile.machine
    here = {"cpu_budget": budget.count}
    if tuned_on.model or tuned_on.cpus:
        here = vars(local_machine()) | here
    differences = [
        f"{name} was {then}, is {here[name]}"
        for name in tuned_on.__struct_fields__
        if (then := getattr(tuned_on, name)) is not None and then != here[name]
    ]
    notes = []
    if differences:
        notes.append(
            f"the profile is from another machine or CPU budget ({', '.join(differences)}):"
            " tune again here"
        )
    knobs = values(from_mapping(profile.settings))
    for name in ("instances", "workers", *THREAD_KNOBS):
        # The copies share the budget, and a copy's workers share its part.
        among = math.prod(knobs.get(k, 1) for k in takewhile(name.__ne__, ("instances", "workers")))
        most = max(1, budget.count // among)
        if knobs.get(name, 0) > most:
            notes.append(
                f"{name} is cut from {knobs[name]} to {most}, as the CPU budget is {budget.count}"
            )
            knobs[name] = most
    if isinstance(cpus := knobs.get("affinity"), tuple) and not set(cpus) <= set(budget.cpus):
        notes.append(f"affinity is left alone, as the CPUs here are {format_cpus(budget.cpus)}")
        del knobs["affinity"]
    if "allocator" in knobs and not allocator_library(knobs["allocator"]):
        notes.append(how_to_apply("allocator", knobs.pop("allocator")))
    settings = Settings(**knobs)
    if "onnxruntime" in (profile.evidence.libraries or ()) and (line := session_line(settings)):
        notes.append(f"ONNX Runtime takes its knobs only from its session's options: `{line}`")
    return settings, notes


def prepare(
    profile: profiles.Profile, argv: list[str]
) -> tuple[list[str], dict[str, str], Settings, list[str]]:
    """A command's arguments, variables and settings under a profile, and notes for the user."""
    settings, notes = fitted(profile)
    libraries = profile.evidence.libraries or _USUAL_LIBRARIES
    notes += [
        how_to_apply(knob, value) for knob, value in values(settings, "workload", "scaling").items()
    ]
    if settings.openmp and settings.intra_op not in (None, settings.openmp):
        notes.append(
            f"openmp={settings.openmp} was not applied, as torch has its variable:"
            f" use `with tb.limit(openmp={settings.openmp})`"
        )
        settings = replace(settings, openmp=None)
    for name, value in profile.params.items():
        if not any(f"{{{name}}}" in word for word in argv):
            notes.append(
                f"{name}={value} was not applied: put {{{name}}} in the command,"
                " or read tb.use().params"
            )
    return filled(argv, profile.params), launch.environment(settings, libraries), settings, notes


def become(argv: list[str], environ: dict[str, str], settings: Settings) -> NoReturn:
    """Replace this process with the command, which so has our streams, signals and exit status."""
    if cpus := launch.cpus(settings):
        os.sched_setaffinity(0, cpus)
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0] or " ", argv, environ)
    except OSError as error:
        raise cannot_run(argv[0], error) from None
