"""Checking whether the program's other Python threads are idle."""

from __future__ import annotations

import sys
import threading

_WAITING_IN = {"threading", "queue", "selectors", "concurrent.futures.thread"}


def others_are_waiting() -> bool:
    """Whether every other Python thread is blocked on a lock, a queue or a selector."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return all(frame.f_globals.get("__name__") in _WAITING_IN for frame in frames.values())
