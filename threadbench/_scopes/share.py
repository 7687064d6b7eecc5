"""``share``: one worker's part of the CPU budget."""

from __future__ import annotations

import os
from typing import Any

from .._machine import topology
from .._machine.budget import cpu_budget
from .._runtimes.pinning import SUPPORTED, pinning
from .._settings.catalogue import POOL_KNOBS
from .._settings.values import count
from .scope import Scope
from .stack import OpenScope, Stack


def whole(stack: Stack) -> int:
    """The CPUs that the calling thread has to share out: its own share, or the budget."""
    return stack.innermost("ceiling") or cpu_budget(pinning.unpinned()).count


class Share(Scope):
    """One worker's equal part of the CPUs, as a ceiling for the scopes inside."""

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
        return OpenScope(wanted | dict.fromkeys(POOL_KNOBS, threads), threads, threads, cpus)


def share(workers: int, index: int | None = None) -> Scope:
    """Hold every pool to one of ``workers`` equal parts of the CPU budget.

    With an ``index`` (by default ``LOCAL_RANK`` or ``SLURM_LOCALID``, if set) the process is also
    pinned to that part's cores. No ``limit`` inside can go above the share.
    """
    workers = count("workers", workers)
    sources = {"index": index} | {
        n: os.environ.get(n) or None for n in ("LOCAL_RANK", "SLURM_LOCALID")
    }
    for name, value in sources.items():
        if value is not None:
            return Share(workers, count(name, value, most=workers - 1, least=0))
    return Share(workers, None)
