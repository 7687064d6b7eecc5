"""Finding the pool that owns each thread of a process, and the pools that have done work."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from .._machine import procfs
from .._machine.thread_starts import CodeMap
from .catalogue import pool_in, runtime_of
from .reading import PoolInfo, Reading

_PYTHON = re.compile(r"/(lib)?python[^/]*$")
_SHARE_OF_WORK = 0.02
_WORKED_SECONDS = 0.05
_LOOK_SECONDS = 0.02
_BUSY_SHARE = 0.1  # of the sampling interval; low, since Python's threads share the GIL


class Owner(NamedTuple):
    """The pool and the file that started a thread. The program's own threads have neither."""

    pool: str | None = None
    file: str | None = None


def owner_in(code: CodeMap, thread: int) -> Owner | None:
    """Return the owner of a thread, or None where the system forbids reading its memory."""
    files = code.start_files(thread)
    if files is None:
        return None
    for path in files:
        if pool := pool_in(path):
            return Owner(pool, path)
    return Owner(None, files[-1]) if files and not any(map(_PYTHON.search, files)) else Owner()


class ThreadOwners:
    """A cache of each thread's owner, with the CPU time that each pool's threads have used."""

    def __init__(self) -> None:
        self._owners: dict[int, dict[int, Owner]] = {}
        self._seconds: dict[int, tuple[str | None, float]] = {}
        self._is_blind = False

    def owners(self, pid: int) -> dict[int, Owner]:
        """Return the owner of each of a process's live threads, where it can be identified."""
        known = self._owners.get(pid, {pid: Owner()})
        threads = procfs.threads(pid)
        code = CodeMap(pid) if known.keys() < {*known, *threads} else None
        found = {each: known.get(each) or (code and owner_in(code, each)) for each in threads}
        self._owners[pid] = {thread: owner for thread, owner in found.items() if owner}
        return self._owners[pid]

    def count_work(self, pid: int) -> None:
        """Note the CPU time of a process's threads so far."""
        owners = self.owners(pid)
        self._is_blind |= len(owners) == 1 < len(procfs.threads(pid)) - 1
        for thread, owner in owners.items():
            if seconds := procfs.cpu_seconds(pid, thread):
                self._seconds[thread] = owner.pool, seconds

    def working(self) -> set[str] | None:
        """Return the pools that had a share of the recorded CPU time, or None if unknown."""
        seconds: dict[str | None, float] = {}
        for pool, used in self._seconds.values():
            seconds[pool] = seconds.get(pool, 0.0) + used
        least = _SHARE_OF_WORK * sum(seconds.values())
        working = {pool for pool, used in seconds.items() if pool and used > least}
        return None if self._is_blind or not seconds else working


def idle_among(pools: Collection[PoolInfo], working: Collection[str] | None) -> set[str]:
    """Return the names of the pools that did no work.

    If no pool is working, one whose idle threads spin is left out, since it has a cost even so.
    """
    if working is None:
        return set()
    return {
        pool.library
        for pool in pools
        if (runtime := runtime_of(pool.library)).has_own_threads
        and pool.threads > 1
        and pool.library not in working
        and (working or not runtime.spins({}))
    }


this_process = ThreadOwners()


def _running_now(pid: int, threads: Collection[int]) -> list[int]:
    before = {thread: procfs.cpu_seconds(pid, thread) for thread in threads}
    if before:
        time.sleep(_LOOK_SECONDS)
    least = _BUSY_SHARE * _LOOK_SECONDS
    return [each for each, used in before.items() if procfs.cpu_seconds(pid, each) > used + least]


def strays(excused: Collection[int]) -> list[Reading]:
    """Return readings that count this process's busy threads of no known pool, by file.

    A native thread counts if it has ever worked, and any thread counts if it is working at present.
    """
    pid = os.getpid()
    owners = this_process.owners(pid)
    others = [each for each, owner in owners.items() if not owner.pool and each not in excused]
    worked = {
        each
        for each in others
        if owners[each].file and procfs.cpu_seconds(pid, each) > _WORKED_SECONDS
    }
    busy = [*worked, *_running_now(pid, set(others) - worked)]
    files = Counter(os.path.basename(owners[each].file or "python") for each in busy)
    return [Reading(f"unknown ({name})", "busy threads", files[name]) for name in sorted(files)]
