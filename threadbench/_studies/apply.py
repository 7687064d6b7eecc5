"""Applying a profile: ``use`` in this process, and ``exec`` for a new one."""

from __future__ import annotations

import os
import signal
import warnings
from dataclasses import replace
from typing import Any, NoReturn

from threadbench._machine.budget import cpu_budget
from threadbench._machine.identity import local_machine
from threadbench._machine.sysfs import format_cpus
from threadbench._measure.foreground import IGNORED_BY_PYTHON, cannot_run
from threadbench._records import profile as profiles
from threadbench._records.files import StrPath
from threadbench._runtimes import launch, startup
from threadbench._runtimes.pinning import pinning
from threadbench._runtimes.pool import warn_once
from threadbench._runtimes.scope import Limit
from threadbench._settings.advice import how_to_apply
from threadbench._settings.knobs import THREAD_KNOBS
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.variables import allocator_library, startup_variables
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
    notes = [
        f"the profile is from another machine or CPU budget ({', '.join(differences)}):"
        " tune again here"
    ] * bool(differences)
    knobs = values(from_mapping(profile.settings))
    for name in ("workers", *THREAD_KNOBS):
        most = (
            budget.count if name == "workers" else max(1, budget.count // knobs.get("workers", 1))
        )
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
    return Settings(**knobs), notes


def _in_effect(knob: str, value: Any) -> bool:
    """Whether this process was started with a knob: as read back, or else by its variables."""
    reading = None if knob == "wait" else getattr(startup, knob)()
    if reading is not None or knob == "inter_op":
        return bool(reading == value) or os.environ.get("THREADBENCH_INTER_OP") == str(value)
    return startup_variables(Settings(**{knob: value}), {}).items() <= os.environ.items()


class Applied(Limit):
    """The scope of a profile. ``settings`` has all its knobs, and ``params`` the user's own."""

    def __init__(self, settings: Settings, params: dict[str, Any]) -> None:
        counts = values(settings, "live")
        affinity = counts.pop("affinity", None)
        super().__init__(counts, None, affinity)
        self.settings, self.params = settings, params


def use(profile: StrPath | Settings = profiles.DEFAULT_PATH) -> Applied:
    """Apply a tuned profile, or a ``Settings``, in a ``with`` block or a decorated function.

    A start-up knob that this process was not started with, and any workload knob, gives a warning
    with the line that would apply it.
    """
    params: dict[str, Any] = {}
    if isinstance(profile, Settings):
        settings = profile
    else:
        read = profiles.read(profile)
        (settings, notes), params = fitted(read), dict(read.params)
        for note in notes:
            warnings.warn(f"threadbench: {note}", RuntimeWarning, stacklevel=2)
    for knob, value in values(settings, "start-up", "workload").items():
        if knob in values(settings, "workload") or not _in_effect(knob, value):
            warn_once(how_to_apply(knob, value))
    return Applied(settings, params)


def prepare(
    profile: profiles.Profile, argv: list[str]
) -> tuple[list[str], dict[str, str], Settings, list[str]]:
    """A command's arguments, variables and settings under a profile, and notes for the user."""
    settings, notes = fitted(profile)
    libraries = profile.evidence.libraries or _USUAL_LIBRARIES
    notes += [how_to_apply(knob, value) for knob, value in values(settings, "workload").items()]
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
