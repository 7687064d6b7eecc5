"""How many more files this process may open. Each process that it measures takes a few."""

from __future__ import annotations

import contextlib
import resource

import psutil

from threadbench._measure.messages import MeasureError

_FOR_A_PROCESS = 7
_IN_HAND = 12  # for starting one, and for saving the result


def _needed(processes: int) -> int:
    return int(psutil.Process().num_fds()) + _FOR_A_PROCESS * processes + _IN_HAND


def make_room(processes: int) -> bool:
    """Whether so many more can be started, once the soft limit has been raised as it may be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _needed(processes)
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return True
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        return True
    return False


def require(processes: int) -> None:
    if not make_room(processes):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        raise MeasureError(
            "skipped", f"needs about {_needed(processes)} open files, and `ulimit -n` allows {most}"
        )
