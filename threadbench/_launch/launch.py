"""What a new program needs in order to run under some settings."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from .._runtimes.pinning import pinning, resolve
from .._settings.catalogue import KNOBS, POOL_KNOBS
from .._settings.settings import Settings, values
from .._settings.values import spell_all
from .._settings.variables import startup_variables, thread_variables
from .inside import KNOBS_VARIABLE

_SITE = str(Path(__file__).with_name("site"))


def with_injection(environ: Mapping[str, str]) -> dict[str, str]:
    """``environ``, with the folder whose sitecustomize every Python will run."""
    rest = [each for each in environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    return {**environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys([_SITE, *rest]))}


def environment(settings: Settings, libraries: Collection[str]) -> dict[str, str]:
    """This process's variables, changed for a program that loads ``libraries``."""
    environ = os.environ | startup_variables(settings, os.environ)
    environ |= thread_variables(settings, os.environ, libraries)
    injected = {name: value for name, value in values(settings).items() if KNOBS[name].is_injected}
    return with_injection(environ) | {KNOBS_VARIABLE: spell_all(injected)} if injected else environ


def cpus(settings: Settings) -> tuple[int, ...] | None:
    """The CPUs to pin the program to, if any."""
    if settings.affinity is None:
        return None
    threads = max(getattr(settings, knob) or 0 for knob in POOL_KNOBS)
    return resolve(settings.affinity, threads or None, pinning.unpinned())
