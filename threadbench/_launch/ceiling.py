"""The variables of ``exec --threads``, which may lower a thread count and never raise one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from .._machine.budget import allowed_cpus
from .._runtimes.catalogue import RUNTIMES
from .._runtimes.injection import OPENMP_COUNT
from .._runtimes.patching import intercept
from .._runtimes.runtime import number_in

EXPORTED_VARIABLE = "THREADBENCH_EXPORTED"  # the variables that we set, as NAME=VALUE words


def lowered(threads: int, environ: Mapping[str, str]) -> dict[str, str]:
    """Return every runtime's count variable, at the smaller of ``threads`` and its usual value."""
    variables: dict[str, int] = {}
    for runtime in RUNTIMES:
        usual = min(runtime.stock_threads or len(allowed_cpus()), runtime.most_threads)
        for name in runtime.count_variables:
            own = number_in(environ, name) or number_in(environ, runtime.follows)
            variables.setdefault(name, min(threads, own or usual))
    return {name: str(count) for name, count in variables.items()}


def note_exported(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that tells a program's Python which counts we set, and not its user."""
    names = (name for runtime in RUNTIMES for name in runtime.count_variables)
    own = {name: after[name] for name in names if after.get(name) != before.get(name)}
    return {EXPORTED_VARIABLE: " ".join(f"{name}={count}" for name, count in own.items())}


def _exported() -> dict[str, str]:
    pairs = (word.partition("=") for word in os.environ.get(EXPORTED_VARIABLE, "").split())
    return {name: count for name, _, count in pairs}


def _lower_followers() -> None:
    """Lower our MKL_NUM_THREADS and similar variables to an OMP_NUM_THREADS that was set later.

    Otherwise our values would overrule that smaller count.
    """
    exported = _exported()
    asked = number_in(os.environ, OPENMP_COUNT)
    if not asked or os.environ[OPENMP_COUNT] == exported.get(OPENMP_COUNT):
        return
    for runtime in RUNTIMES:
        for name in runtime.count_variables if runtime.follows else ():
            if name != OPENMP_COUNT and name in exported and os.environ.get(name) == exported[name]:
                os.environ[name] = str(min(asked, int(exported[name])))


def _set(assign: Callable[..., None], environ: object, name: str, value: str) -> None:
    assign(environ, name, value)
    if name == OPENMP_COUNT:
        _lower_followers()


def _set_default(default: Callable[..., str], environ: object, name: str, value: str) -> str:
    """Wrap ``os.environ.setdefault``, so that a smaller default replaces a count that we exported.

    Without the limit the variable would have been unset, and the default would have applied.
    """
    ours = _exported().get(name) if environ is os.environ else None
    asked = number_in({name: value}, name) if ours and isinstance(value, str) else None
    if ours and asked and os.environ.get(name) == ours and asked < int(ours):
        os.environ[name] = value
    return default(environ, name, value)


def yield_to_smaller_counts() -> None:
    """Let a smaller count from a shell, torchrun or the program itself win over ``--threads``.

    This runs inside the started program.
    """
    workers = number_in(os.environ, "LOCAL_WORLD_SIZE") or 1
    if "TORCHELASTIC_RUN_ID" in os.environ and workers > 1:
        _set_default(lambda *_: "", os.environ, OPENMP_COUNT, "1")  # as torchrun would have
    _lower_followers()
    intercept(type(os.environ), "__setitem__", _set)
    intercept(type(os.environ), "setdefault", _set_default)
