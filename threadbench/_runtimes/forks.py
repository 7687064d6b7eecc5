"""Keeping a forked child from waiting for GNU OpenMP threads that only its parent has."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os

from .._machine import procfs

_SOFT_PAUSE = 1  # omp_pause_soft


def end_idle_workers() -> None:
    """End the calling thread's OpenMP workers. Each runtime starts new ones when it needs them.

    Intel's and LLVM's runtimes handle a fork by themselves.
    """
    for path in {path for _, _, path in procfs.code_ranges(os.getpid())}:
        if os.path.basename(path).startswith("libgomp"):
            with contextlib.suppress(OSError, AttributeError):
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all(_SOFT_PAUSE)


@functools.cache
def make_forks_safe() -> None:
    """End the idle workers before each later fork of this process."""
    os.register_at_fork(before=end_idle_workers)
