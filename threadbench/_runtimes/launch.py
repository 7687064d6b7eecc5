"""What a new program needs in order to run under some settings."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

from threadbench._runtimes import injected
from threadbench._runtimes.pinning import pinning, resolve
from threadbench._settings.knobs import POOL_KNOBS
from threadbench._settings.settings import Settings
from threadbench._settings.variables import startup_variables, thread_variables


def with_injection(environ: Mapping[str, str]) -> dict[str, str]:
    """``environ``, with the folder whose sitecustomize every Python will run."""
    rest = [each for each in environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    return {**environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys([injected.FOLDER, *rest]))}


def environment(settings: Settings, libraries: Collection[str]) -> dict[str, str]:
    """This process's variables, changed for a program that loads ``libraries``."""
    environ = os.environ | startup_variables(settings, os.environ)
    environ |= thread_variables(settings, os.environ, libraries)
    if settings.inter_op:
        return with_injection(environ) | {"THREADBENCH_INTER_OP": str(settings.inter_op)}
    return environ


def cpus(settings: Settings) -> tuple[int, ...] | None:
    """The CPUs to pin the program to, if any."""
    if settings.affinity is None:
        return None
    threads = max(getattr(settings, knob) or 0 for knob in POOL_KNOBS)
    return resolve(settings.affinity, threads or None, pinning.unpinned())
