"""A program's processes, and the library that each of their threads works for."""

from __future__ import annotations

import os

from threadbench._launch.sampler import THREAD_NAME
from threadbench._machine import procfs
from threadbench._machine.thread_starts import CodeMap
from threadbench._runtimes.catalogue import pool_in, runtime_of
from threadbench._runtimes.openmp import OPENMP
from threadbench._runtimes.thread_owners import owner_in

OWN = "the program"  # the owner of a thread that no pool started
SAMPLER = "the doctor"  # the owner of the thread that samples the Python stacks
UNKNOWN = "unknown"  # the owner of a thread that the system does not let a parent inspect


class ProcessTree:
    """Finds a process's descendants, reading each process on the machine only once."""

    def __init__(self, root: int) -> None:
        self._members = {root}
        self._known = {root}

    def members(self) -> list[int]:
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        parents = {
            pid: int(fields[1])
            for pid in present - self._known
            if (fields := procfs.status(pid, pid))
        }
        self._known = present
        self._members = self._members & present
        while (
            born := {pid for pid, parent in parents.items() if parent in self._members}
            - self._members
        ):
            self._members |= born
        return sorted(self._members)


def _borrower(code: CodeMap, thread: int, path: str) -> str | None:
    """Return the library on an OpenMP thread's stack that uses OpenMP's pool, if there is one.

    Only a library without threads of its own counts.
    """
    files = code.stack_files(thread)
    called = files[files.index(path) :] if path in files else []
    names = filter(None, map(pool_in, called))
    return next((name for name in names if runtime_of(name).borrows_openmp), None)


def owner(code: CodeMap, pid: int, thread: int) -> str:
    """Return the name of a thread's owner, such as ``opencv`` or ``libgomp (lightgbm)``."""
    if thread == pid:
        return OWN
    if procfs.read(f"/proc/{pid}/task/{thread}/comm").strip() == THREAD_NAME:
        return SAMPLER
    found = owner_in(code, thread)
    if found is None:
        return UNKNOWN
    if found.pool and found.file and OPENMP.has(found.pool):
        borrower = _borrower(code, thread, found.file)
        return f"{found.pool.split()[0]} ({borrower})" if borrower else found.pool
    return found.pool or OWN
