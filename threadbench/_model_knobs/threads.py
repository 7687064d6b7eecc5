"""Checking whether the program's other Python threads are idle."""

from __future__ import annotations

import sys
import threading
from types import FrameType

_WAITING_IN = {"threading", "queue", "selectors", "concurrent.futures.thread"}


def _is_our_thread(frame: FrameType) -> bool:
    """Whether a thread began in this package, as the monitor of a scope does."""
    while frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(("threadbench.", "_threadbench."))


def others_are_waiting() -> bool:
    """Whether each of the program's other threads is blocked on a lock, a queue or a selector."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return all(
        frame.f_globals.get("__name__") in _WAITING_IN or _is_our_thread(frame)
        for frame in frames.values()
    )
