"""Reading settings back from the runtimes."""

from __future__ import annotations

import os
from typing import Any

from threadbench._runtimes import registry, stack, startup
from threadbench._runtimes.pinning import SUPPORTED
from threadbench._settings.settings import Settings


def reading(library: str | None, knob: str, value: Any) -> dict[str, Any]:
    return {"library": library, "knob": knob, "value": value}


def current() -> list[dict[str, Any]]:
    """The calling thread's settings as each loaded runtime reports them.

    Each is a dict with ``library``, ``knob`` and ``value``.
    """
    stack.catch_up()
    found = [each for pool in registry.pools() for each in pool.observe()]
    if (threads := startup.inter_op()) is not None:
        found.append(reading("torch", "inter_op", threads))
    if SUPPORTED:
        found.append(reading("process", "affinity", sorted(os.sched_getaffinity(0))))
    return found


def started_with(settings: Settings, banner: str = "") -> list[dict[str, Any]]:
    """Readings of those start-up knobs in ``settings`` that ``current`` leaves out."""
    found = []
    if settings.wait:
        found += [reading(name, "wait", value) for name, value in startup.wait(banner).items()]
    if settings.heap:
        found.append(reading("malloc", "heap", startup.heap()))
    if settings.huge_pages is not None:
        found.append(reading("torch", "huge_pages", startup.huge_pages()))
    if settings.allocator:
        found.append(reading("malloc", "allocator", startup.allocator()))
    return found
