"""Fitting a profile to this machine, and starting a command under it."""

from __future__ import annotations

import math
import os
import signal
from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, NoReturn

from msgspec import structs

from threadbench._apply import matching, wrappers
from threadbench._errors import InputError
from threadbench._launch import launch, placeholders
from threadbench._launch.program import IGNORED_BY_PYTHON, cannot_run
from threadbench._machine import cpu_model, topology
from threadbench._machine.budget import cpu_budget
from threadbench._records import profile as profiles
from threadbench._runtimes.onnx_sessions import session_line
from threadbench._runtimes.pinning import pinning
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS, THREAD_KNOBS
from threadbench._settings.knobs.model import CAPTURE_VARIABLE
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.values import Value, count, spell_all
from threadbench._settings.variables import startup_variables, thread_variables

_USUAL_LIBRARIES = ("torch", "openblas")  # assumed for a profile that names none
_OF_A_SESSION = {"intra_op", "inter_op", "execution"}


def fitted(profile: profiles.Profile) -> tuple[Settings, list[str]]:
    """Return a profile's settings cut down to fit this machine, and notes for the user."""
    budget = cpu_budget(pinning.unpinned())
    tuned_on = profile.machine
    here = {
        "model": tuned_on.model and cpu_model.local(),
        "cpus": sum(len(core.cpus) for core in topology.local_cores()),
        "cpu_budget": budget.count,
    }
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
    for name, value in list(knobs.items()):
        try:
            KNOBS[name].check_here(value)
        except InputError:
            notes.append(KNOBS[name].not_applied(knobs.pop(name)))
    settings = Settings(**knobs)
    libraries = profile.evidence.libraries or ()
    is_of_backend = "onnxruntime" in libraries and "torch" not in libraries
    if is_of_backend and knobs.keys() & _OF_A_SESSION and (line := session_line(knobs)):
        notes.append(f"ONNX Runtime takes its knobs only from its session's options: `{line}`")
    return settings, notes


def _thread_limit(given: str, notes: list[str]) -> int:
    """Parse ``--threads``, and cap it at the CPU budget if the budget is less than the host.

    A user may mean more threads than the host has CPUs, but not more than a job was given.
    """
    budget = cpu_budget()
    threads = budget.count if given == "auto" else count("--threads", given)
    is_confined = budget.count < sum(len(core.cpus) for core in topology.local_cores())
    if is_confined and threads > budget.count:
        notes.append(f"--threads is cut from {threads} to {budget.count}, set by {budget.source}")
        return budget.count
    return threads


class Prepared(NamedTuple):
    """A command that is ready to start."""

    argv: list[str]
    starts: list[launch.Start]  # one for each copy
    applied: dict[str, Value]  # the profile's knobs and parameters that it gets
    carriers: wrappers.Carriers
    notes: list[str]  # for the user


def _carriers(
    settings: Settings, libraries: Collection[str], threads: int | None, start: launch.Start
) -> wrappers.Carriers:
    carriers: dict[str, list[str]] = {}
    for name, value in values(settings).items():
        alone = Settings(**{name: value})
        variables = [*startup_variables(alone, {}), *thread_variables(alone, {}, libraries)]
        needs_code = name in MODEL_KNOBS or KNOBS[name].needs_code(libraries)
        for variable in filter(start.environ.__contains__, variables + ["PYTHONPATH"] * needs_code):
            carriers.setdefault(variable, []).append(spell_all({name: value}))
    if threads:
        carriers.setdefault("PYTHONPATH", []).append(f"a part of --threads {threads}")
    return carriers


def prepare(
    profile: profiles.Profile | None, argv: list[str], threads: str | None, instances: str | None
) -> Prepared:
    """Work out the arguments, variables and CPUs with which ``exec`` starts a command.

    A profile's instances start only when asked for, as the command may start its own.
    """
    copies = None if instances is None else count("--instances", instances)
    if profile and copies:
        profile = structs.replace(profile, settings=profile.settings | {"instances": copies})
    settings, notes = fitted(profile) if profile else (Settings(), [])
    if settings.instances and not copies:
        notes.append(
            f"instances={settings.instances} was not applied: add --instances {settings.instances}"
        )
    if copies and settings.affinity:
        notes.append("affinity was not applied, as each instance has its own cores")
    if copies and copies > cpu_budget().count:
        raise InputError(f"--instances {copies} is above the CPU budget of {cpu_budget().count}")
    settings = replace(settings, instances=copies)
    libraries = (profile and profile.evidence.libraries) or _USUAL_LIBRARIES
    most = None if threads is None else _thread_limit(threads, notes)
    if most:
        counts = {
            name: min(most, v) for name, v in values(settings).items() if name in THREAD_KNOBS
        }
        settings = from_mapping(values(settings) | counts)
    for knob, value in values(settings, "workload", "scaling").items():
        if knob not in (*MODEL_KNOBS, "instances"):
            notes.append(KNOBS[knob].not_applied(value))
            settings = replace(settings, **{knob: None})
    if settings.openmp and settings.intra_op not in (None, settings.openmp):
        notes.append(
            f"openmp={settings.openmp} was not applied, as torch has its variable:"
            f" use `with tb.limit(openmp={settings.openmp})`"
        )
        settings = replace(settings, openmp=None)
    words, unfilled = matching.filled(profile, argv) if profile else (argv, [])
    used = set(placeholders.names(argv)) - set(placeholders.names(words))
    params = (
        {name: value for name, value in profile.params.items() if name in used} if profile else {}
    )
    starts = launch.starts(settings, libraries, most)
    # With other arguments, the command may end before it has repaid the capture.
    if profile and profile.evidence.captures_early and matching.has_same_arguments(profile, argv):
        for start in starts:
            start.environ.setdefault(CAPTURE_VARIABLE, "early")
    carriers = _carriers(settings, libraries, most, starts[0])
    applied = values(replace(settings, instances=None)) | params
    return Prepared(words, starts, applied, carriers, notes + unfilled)


def become(argv: list[str], start: launch.Start) -> NoReturn:
    """Replace this process with the command, which keeps our streams, signals and exit status."""
    if start.cpus:
        os.sched_setaffinity(0, start.cpus)
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0] or " ", argv, start.environ)
    except OSError as error:
        raise cannot_run(argv[0], error) from None
