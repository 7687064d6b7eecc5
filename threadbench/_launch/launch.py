"""What a new program needs in order to run under some settings."""

from __future__ import annotations

import os
from collections.abc import Collection

from .._runtimes.catalogue import RUNTIMES
from .._runtimes.injection import KNOBS_VARIABLE, THREADS_VARIABLE, with_injection
from .._runtimes.pinning import pinning, resolve
from .._settings.catalogue import KNOBS, MODEL_KNOBS, POOL_KNOBS
from .._settings.knobs.model import MODELS_VARIABLE
from .._settings.settings import Settings, values
from .._settings.values import spell_all
from .._settings.variables import startup_variables, thread_variables


def _held_to(threads: int) -> dict[str, str]:
    """The variables of every runtime, and the one for our own code, which does the rest."""
    variables = {
        name: str(min(threads, runtime.most_threads))
        for runtime in RUNTIMES
        for name in runtime.count_variables
    }
    return with_injection(os.environ | variables) | {THREADS_VARIABLE: str(threads)}


def environment(
    settings: Settings, libraries: Collection[str], threads: int | None = None
) -> dict[str, str]:
    """This process's variables, changed for a program that loads ``libraries``.

    With ``threads``, no pool has more than that.
    """
    environ = _held_to(threads) if threads else dict(os.environ)
    environ |= startup_variables(settings, environ)
    environ |= thread_variables(settings, environ, libraries)
    knobs = values(settings).items()
    injected = {
        KNOBS_VARIABLE: {name: v for name, v in knobs if KNOBS[name].needs_code(libraries)},
        MODELS_VARIABLE: {name: value for name, value in knobs if name in MODEL_KNOBS},
    }
    spelled = {variable: spell_all(own) for variable, own in injected.items() if own}
    if MODELS_VARIABLE in spelled:
        from ..kernels._native import library

        environ |= library.whereabouts()
    return with_injection(environ) | spelled if spelled else environ


def cpus(settings: Settings) -> tuple[int, ...] | None:
    """The CPUs to pin the program to, if any."""
    if settings.affinity is None:
        return None
    threads = max(getattr(settings, knob) or 0 for knob in POOL_KNOBS)
    return resolve(settings.affinity, threads or None, pinning.unpinned())
