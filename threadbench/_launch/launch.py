"""The environment variables and CPUs that start a new program under some settings."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import NamedTuple

from .._machine import topology
from .._machine.budget import cpu_budget
from .._runtimes.injection import (
    FOLLOWERS_VARIABLE,
    FORKS_VARIABLE,
    KNOBS_VARIABLE,
    OPENMP_COUNT,
    THREADS_VARIABLE,
    with_injection,
)
from .._runtimes.pinning import pinning, resolve
from .._settings.catalogue import KNOBS, MODEL_KNOBS, POOL_KNOBS
from .._settings.knobs.model import MODELS_VARIABLE
from .._settings.settings import Settings, values
from .._settings.values import spell_all
from .._settings.variables import startup_variables, thread_variables
from . import ceiling

INSTANCE_VARIABLE = "THREADBENCH_INSTANCE"  # from 0
INSTANCES_VARIABLE = "THREADBENCH_INSTANCES"


class Start(NamedTuple):
    """The variables of one copy of a program, and the CPUs to pin it to, if any."""

    environ: dict[str, str]
    cpus: tuple[int, ...] | None


def _environment(
    settings: Settings, libraries: Collection[str], threads: int | None
) -> dict[str, str]:
    environ = with_injection(os.environ) | {FORKS_VARIABLE: "1"}
    if threads:  # our own code holds the pools that have no variable
        environ |= ceiling.lowered(threads, environ)
        environ[THREADS_VARIABLE] = str(threads)
    environ |= startup_variables(settings, environ)
    stock = environ.get(OPENMP_COUNT, "")
    environ |= thread_variables(settings, environ, libraries)
    environ |= ceiling.note_exported(os.environ, environ) if threads else {}
    if environ.get(OPENMP_COUNT, "") != stock:
        environ[FOLLOWERS_VARIABLE] = f"{environ[OPENMP_COUNT]}:{stock}"
    knobs = values(settings).items()
    injected = {
        KNOBS_VARIABLE: {name: v for name, v in knobs if KNOBS[name].needs_code(libraries)},
        MODELS_VARIABLE: {name: value for name, value in knobs if name in MODEL_KNOBS},
    }
    spelled = {variable: spell_all(own) for variable, own in injected.items() if own}
    if MODELS_VARIABLE in spelled:
        from ..kernels._native import library

        environ |= library.whereabouts()
    return environ | spelled


def _largest_count(settings: Settings) -> int:
    return max(getattr(settings, knob) or 0 for knob in POOL_KNOBS)


def _alone(settings: Settings, libraries: Collection[str], threads: int | None) -> Start:
    environ = _environment(settings, libraries, threads)
    if settings.affinity is None:
        return Start(environ, None)
    asked = _largest_count(settings)
    keeps_torchs = "torch" in libraries and not settings.intra_op
    cpus = resolve(settings.affinity, threads if keeps_torchs else asked, pinning.unpinned())
    if cpus and not threads:  # some libraries count the host's CPUs, whatever they are pinned to
        environ[THREADS_VARIABLE] = str(max(asked, len(cpus)))
    return Start(environ, cpus)


def starts(
    settings: Settings, libraries: Collection[str], threads: int | None = None
) -> list[Start]:
    """Return a ``Start`` for each instance of a program that loads ``libraries``.

    If ``threads`` is given, no pool has more threads than that.
    """
    if not (copies := settings.instances):
        return [_alone(settings, libraries, threads)]
    budget = cpu_budget(pinning.unpinned())
    cores = topology.cores_within(topology.local_cores(), budget.cpus)
    found = []
    for index in range(copies):
        cpus = topology.portion(cores, copies, index)
        share = min(max(1, budget.count // copies), len(cpus), threads or len(cpus))
        environ = _environment(settings, libraries, max(share, _largest_count(settings)))
        numbers = {INSTANCE_VARIABLE: str(index), INSTANCES_VARIABLE: str(copies)}
        found.append(Start(environ | numbers, cpus))
    return found
