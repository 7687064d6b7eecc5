"""What a new program needs in order to run under some settings."""

from __future__ import annotations

import os
from collections.abc import Collection

from .._runtimes.pinning import pinning, resolve
from .._settings.catalogue import KNOBS, MODEL_KNOBS, POOL_KNOBS
from .._settings.knobs.model import MODELS_VARIABLE
from .._settings.settings import Settings, values
from .._settings.values import spell_all
from .._settings.variables import startup_variables, thread_variables
from .inside import KNOBS_VARIABLE
from .program import with_injection


def environment(settings: Settings, libraries: Collection[str]) -> dict[str, str]:
    """This process's variables, changed for a program that loads ``libraries``."""
    environ = os.environ | startup_variables(settings, os.environ)
    environ |= thread_variables(settings, os.environ, libraries)
    knobs = values(settings).items()
    injected = {
        KNOBS_VARIABLE: {name: value for name, value in knobs if KNOBS[name].is_injected},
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
