"""The program's other threads, and its forks."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading

from ..kernels._torch_private import loaded_libraries

_WAITING_IN = {"threading", "queue", "selectors", "concurrent.futures.thread"}
_SOFT_PAUSE = 1  # omp_pause_soft


def others_are_waiting() -> bool:
    """Whether every other Python thread is blocked on a lock, a queue or a selector."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return all(frame.f_globals.get("__name__") in _WAITING_IN for frame in frames.values())


@functools.cache
def make_forks_safe() -> None:
    """Have GNU OpenMP end the forking thread's idle workers before each fork.

    A child has none of them, and would wait for them for ever. Our kernels may start those workers
    in a program whose layers are too small for stock to have done so. Other runtimes handle a fork.
    """
    with contextlib.suppress(OSError, AttributeError):
        runtime = loaded_libraries()
        if not hasattr(runtime, "__kmpc_fork_call"):
            pause = runtime.omp_pause_resource_all
            os.register_at_fork(before=lambda: pause(_SOFT_PAUSE))
