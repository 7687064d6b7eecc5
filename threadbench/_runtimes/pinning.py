"""Pinning every thread of the process to a set of CPUs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from .._machine import budget, procfs, sysfs, topology
from .pool import ProcessWide, lock, warn_once

SUPPORTED = hasattr(os, "sched_setaffinity")


def _threads() -> list[int]:
    return procfs.threads("self") or [0]


class Pinning(ProcessWide):
    """The control for ``affinity``, which pins every thread of the process.

    Scopes in different threads get the union of their CPUs, since any less would crowd them onto
    one slice.
    """

    library = "process"
    knob = "affinity"

    def __init__(self) -> None:
        super().__init__()
        self._masks: dict[int, set[int]] = {}
        self._allowed: tuple[int, ...] = ()

    def unpinned(self) -> tuple[int, ...]:
        """Return the CPUs that the process may use outside every scope."""
        with lock:
            return self._allowed if self.claims else budget.allowed_cpus()

    def remember(self) -> None:
        self._allowed = budget.allowed_cpus()
        self._masks = {}
        for thread in _threads():
            with contextlib.suppress(ProcessLookupError):
                self._masks[thread] = os.sched_getaffinity(thread)

    def settle(self) -> None:
        pinned = set().union(*self.claims.values())
        for thread in _threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, pinned or self._masks.get(thread) or self._allowed)


pinning = Pinning()


def start_on(number: int) -> None:
    """Move the calling thread to its ``number``-th allowed CPU, without pinning it there."""
    if SUPPORTED:
        mask = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [sorted(mask)[number % len(mask)]])
        os.sched_setaffinity(0, mask)


def resolve(
    affinity: str | Iterable[int], threads: int | None, allowed: tuple[int, ...]
) -> tuple[int, ...] | None:
    """The CPUs among ``allowed`` that a value of the affinity knob stands for."""
    if not SUPPORTED:
        warn_once("affinity has no effect: this platform cannot pin threads")
        return None
    if isinstance(affinity, str):
        cores = topology.cores_within(topology.local_cores(), allowed)
        return topology.place(cores, threads or budget.cpu_budget(allowed).count, affinity)
    asked = set(affinity)
    if missing := asked - set(allowed):
        warn_once(
            f"cannot pin to CPU {sysfs.format_cpus(missing)}:"
            f" only {sysfs.format_cpus(allowed)} may be used here"
        )
    return tuple(sorted(asked - missing)) or None
