"""``share``: one worker's part of the CPU budget."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._machine import topology
from .._machine.budget import cpu_budget, on_this_node
from .._runtimes.injection import THREADS_VARIABLE
from .._runtimes.pinning import SUPPORTED, pinning
from .._runtimes.runtime import number_in
from .._settings.values import count
from . import escaped_threads
from .scope import Scope, for_every_pool
from .stack import OpenScope, Stack


def whole(stack: Stack) -> int:
    """Return how many CPUs the calling thread may divide up: its share, or else the process's."""
    own = stack.innermost("ceiling") or number_in(os.environ, THREADS_VARIABLE)
    return own or cpu_budget(pinning.unpinned()).count


class Share(Scope):
    """A scope that gives one worker an equal part of the CPUs, as a ceiling for inner scopes."""

    def __init__(self, workers: int, index: int | None) -> None:
        super().__init__()
        self._workers = workers
        self._index = index

    def _entry(self, stack: Stack) -> OpenScope:
        threads = max(1, whole(stack) // self._workers)
        cpus = None
        wanted: dict[str, Any] = {}
        if self._index is not None and SUPPORTED:
            allowed = stack.innermost("within") or pinning.unpinned()
            cores = topology.cores_within(topology.local_cores(), allowed)
            cpus = wanted["affinity"] = topology.portion(cores, self._workers, self._index)
            threads = min(threads, len(cpus))
        escaped_threads.watch()
        return OpenScope(wanted | for_every_pool(threads), threads, threads, cpus, is_watched=True)


def _is_only_slurm_task(environ: Mapping[str, str]) -> bool:
    """Whether Slurm has started only one task on this node.

    A batch script runs once, however many tasks its job has room for.
    """
    if environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in environ:
        return True
    names = "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"
    counts = (*(on_this_node(name, environ) for name in names), number_in(environ, "SLURM_NTASKS"))
    return next(filter(None, counts), None) == 1


def _launchers_ranks(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Return the local-rank variables of the launchers that started several processes here.

    A launcher that started only one calls it 0, and all of that process's workers inherit the 0.
    """
    is_alone = {
        "LOCAL_RANK": environ.get("LOCAL_WORLD_SIZE") == "1",
        "SLURM_LOCALID": _is_only_slurm_task(environ),
    }
    return {name: environ.get(name) or None for name, alone in is_alone.items() if not alone}


def share(workers: int, index: int | None = None) -> Scope:
    """Hold every pool to one of ``workers`` equal parts of the CPU budget.

    A part has at least one thread, and no ``limit`` inside the scope can go above it.

    Args:
        workers: The number of workers that divide the CPU budget.
        index: This worker's number, from 0. If there is one, the process is also pinned to that
            part's cores. The default is ``LOCAL_RANK`` or ``SLURM_LOCALID``, where the launcher
            has started several processes on this machine.

    Returns:
        A context manager and decorator, as ``limit`` does.

    Example:
        >>> import threadbench as tb
        >>> import numpy as np
        >>> with tb.share(workers=2, index=0):  # the first half of the CPUs
        ...     float(np.ones(4) @ np.ones(4))
        4.0
    """
    workers = count("workers", workers)
    for name, value in {"index": index, **_launchers_ranks(os.environ)}.items():
        if value is not None:
            return Share(workers, count(name, value, most=workers - 1, least=0))
    return Share(workers, None)
