"""The environment variables that apply knobs to a new process."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from .._runtimes.catalogue import RUNTIMES, beyond_cores, count_variables, runtime_of
from .._runtimes.runtime import Sizing
from .catalogue import KNOBS
from .settings import Settings, values


def relevant(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the thread and allocator variables of ``environ``.

    No other is ever stored or shown.
    """
    patterns = [knob.variable_names for knob in KNOBS.values()]
    patterns += [
        each for runtime in RUNTIMES for each in (runtime.variables, *runtime.count_variables)
    ]
    is_relevant = re.compile("|".join(filter(None, patterns))).fullmatch
    return {name: environ[name] for name in sorted(environ) if is_relevant(name)}


def startup_variables(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to ``environ`` for the start-up knobs."""
    variables: dict[str, str] = {}
    for name, value in values(settings, "start-up").items():
        variables |= KNOBS[name].variables(value, {**environ, **variables})
    return variables


def thread_variables(
    settings: Settings, environ: Mapping[str, str], libraries: Collection[str]
) -> dict[str, str]:
    """Return the variables that give these thread counts to a program that loads ``libraries``."""
    counts = values(settings)
    return count_variables(counts, environ, libraries) | beyond_cores(counts, libraries)


def backend_variables(settings: Settings, backend: str | None) -> dict[str, str]:
    """Return the variables that size a backend's own pools, if it reads them at start-up."""
    counts = values(settings)
    runtime = runtime_of(backend or "")
    if runtime.sizing is not Sizing.START_UP:
        return {}
    return {name: str(counts[k]) for name, k in runtime.count_variables.items() if k in counts}
