"""Staying within the limit on open files. Each measured process takes a few descriptors."""

from __future__ import annotations

import contextlib
import resource

import psutil

from threadbench._measure.messages import MeasureError

_FOR_A_PROCESS = 7
_IN_HAND = 12  # spare, for starting a process and for saving the result


def _needed(processes: int) -> int:
    return int(psutil.Process().num_fds()) + _FOR_A_PROCESS * processes + _IN_HAND


def make_room(processes: int) -> bool:
    """Raise the soft limit on open files if need be, and return whether ``processes`` more fit."""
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
