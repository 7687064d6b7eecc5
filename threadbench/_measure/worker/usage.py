"""Inside a worker: the memory and CPU time of this process and its children."""

from __future__ import annotations

import contextlib
import os
import resource
from typing import NamedTuple

import psutil


class Children(NamedTuple):
    """The CPU time and memory that this process's children use."""

    cpu_seconds: float  # of all children so far, living or not
    resident: int  # the bytes of the children that are still alive


class Paging(NamedTuple):
    """A snapshot of this process's resident size, page faults and time in the kernel."""

    resident: int
    faults: int
    system_seconds: float

    @classmethod
    def now(cls) -> Paging:
        used = resource.getrusage(resource.RUSAGE_SELF)
        return cls(resident(), used.ru_minflt, used.ru_stime)

    def seconds_growing(self, before: Paging) -> float:
        """Return an upper bound on the kernel time spent growing the process since ``before``.

        Faults on memory that was freed again are left out, since later calls repeat them.
        """
        grown = max(0, self.resident - before.resident)
        faulted = (self.faults - before.faults) * resource.getpagesize()
        return (self.system_seconds - before.system_seconds) * grown / max(1, grown, faulted)


def resident() -> int:
    return int(psutil.Process().memory_info().rss)


def children() -> Children:
    times = os.times()
    seconds = times.children_user + times.children_system
    size = 0
    try:  # listing them reads all of /proc, so ask first whether there are any
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return Children(seconds, size)
    except AttributeError:  # macOS has no waitid before Python 3.13
        pass
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
            size += child.memory_info().rss
    return Children(seconds, size)
