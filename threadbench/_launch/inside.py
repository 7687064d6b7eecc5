"""Inside a started process: applying the knobs that have no variable, and reporting at its end."""

from __future__ import annotations

import atexit
import marshal
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._machine import memory
from .._runtimes import registry
from .._runtimes.dataloader import NAME as DATALOADER
from .._runtimes.dataloader import loaders
from .._runtimes.injection import KNOBS_VARIABLE, SURVEY_VARIABLE, THREADS_VARIABLE
from .._runtimes.pool import AtMost
from .._runtimes.torch import inter_op_threads, uses_inter_op
from .._settings.catalogue import KNOBS, POOL_KNOBS, read_back, read_back_also

REPORTS_VARIABLE = "THREADBENCH_REPORTS"  # the folder to report into
ASKED_VARIABLE = "THREADBENCH_READ"  # the knobs to read back
ORIGINS = "origins"  # a word in that variable which asks for the loaded modules' files


def start(knobs: Mapping[str, Any]) -> None:
    """Apply knobs for the rest of this process's life."""
    scoped = {
        name: v for name, v in knobs.items() if name in POOL_KNOBS or KNOBS[name].kind == "live"
    }
    for name in knobs.keys() - scoped.keys():
        KNOBS[name].start(knobs[name])
    if scoped:
        from .._scopes.live import live
        from .._settings.settings import Settings

        live(Settings(**scoped)).__enter__()


def hold_threads() -> None:
    """Lower every pool, for good, to the count that this process was started with."""
    from .._scopes import stack
    from .._scopes.scope import Limit, for_every_pool
    from .ceiling import yield_to_smaller_counts

    yield_to_smaller_counts()
    threads = int(os.environ[THREADS_VARIABLE])
    Limit(for_every_pool(AtMost(threads)), threads).__enter__()
    atexit.register(stack.check, stack.own_stack().entries[-1])


def find_pools() -> None:
    registry.refresh(even_if_unchanged=True)


def _pools() -> list[tuple[str, str, int, int | None]]:
    found = [(pool.library, pool.knob, pool.get(), pool.maximum) for pool in registry.pools()]
    return found + ([(DATALOADER, DATALOADER, loaders.workers, None)] if loaders.workers else [])


def unused_pools() -> list[str]:
    """Return the pools that report themselves unused, whose knobs a search should leave alone."""
    unused = [pool.library for pool in registry.pools() if pool.is_unused()]
    return unused + [DATALOADER] * loaders.are_random()


def working_pools() -> list[str] | None:
    """Return the pools whose threads had a share of this process's CPU time, or None if unknown."""
    from .._runtimes.thread_owners import this_process

    registry.refresh()
    this_process.count_work(os.getpid())
    working = this_process.working()
    return None if working is None else sorted(registry.with_owners(working))


def injected_knobs(variable: str = KNOBS_VARIABLE) -> dict[str, Any]:
    """Return the knobs that this process was started with, parsed from an environment variable."""
    pairs = (each.split("=") for each in os.environ.get(variable, "").split())
    return {name: KNOBS[name].parse(value) for name, value in pairs}


def stock_inter_op() -> int | None:
    """Return torch's count of inter-op threads, if the work so far shows that it can matter."""
    return inter_op_threads() if uses_inter_op() else None


def origins() -> list[tuple[str, str]]:
    """Return the name and the file of each loaded module."""
    files = []
    for name, module in list(sys.modules.items()):
        try:  # an ordinary lookup would make a lazy module load
            names = object.__getattribute__(module, "__dict__")
        except AttributeError:
            continue
        # At exit the main script has lost its __file__.
        path = names.get("__file__") or getattr(names.get("__loader__"), "path", None)
        if isinstance(path, str) and (name == "__main__" or os.path.isabs(path)):
            files.append((name, os.path.abspath(path)))
    return files


class Report(NamedTuple):
    """The report that each Python process of a measured command writes as it ends."""

    pid: int
    started: float
    peak_bytes: int
    inter_op: int | None
    origins: list[tuple[str, str]]
    pools: list[tuple[str, str, int, int | None]]  # each a library, its knob, count and maximum
    unused: list[str]
    working: list[str] | None
    readings: list[tuple[str | None, str, Any]]
    seconds: float  # the time that making this report took

    @classmethod
    def read(cls, path: Path) -> Report:
        return cls(*marshal.loads(path.read_bytes()))


def write_report(started: float, ended: float) -> None:
    """Write this process's ``Report`` into the reports folder.

    ``started`` and ``ended`` bound the program's own work, by ``time.time``.
    """
    asked = os.environ[ASKED_VARIABLE].split()
    readings = read_back() + read_back_also(name for name in asked if name != ORIGINS)
    report = Report(
        os.getpid(),
        started,
        memory.kilobytes(Path("/proc/self/status"), "VmHWM") or 0,
        stock_inter_op(),
        origins() if ORIGINS in asked else [],
        _pools(),
        unused_pools(),
        working_pools() if SURVEY_VARIABLE in os.environ else None,
        [(each.library, each.knob, each.value) for each in readings],
        time.time() - ended,
    )
    path = Path(os.environ[REPORTS_VARIABLE], str(report.pid))
    path.write_bytes(marshal.dumps(tuple(report), 2))  # a version that every Python has
