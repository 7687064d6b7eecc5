"""How a kernel spreads its work: over workers, each with a BLAS count of its own."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from .._scopes.parallel import WorkerLimits, available_threads, fan_out
from .._scopes.stack import own_stack
from .._settings.values import count

T = TypeVar("T")
R = TypeVar("R")
_WORK_FOR_A_THREAD = 2e6  # multiply-adds: less is done sooner than a thread wakes
last_run = threading.local()  # the calling thread's last algorithm, engine and workers


def enclosing(knob: str) -> int | None:
    """Return the thread count that the caller's scopes give a knob, or None if they give none."""
    return own_stack().count_of(knob)


def budget() -> int:
    """The threads that a kernel may use in all. Outside any scope OMP_NUM_THREADS counts too."""
    threads = available_threads()
    variable = os.environ.get("OMP_NUM_THREADS", "")
    if variable.isdecimal() and int(variable) and not own_stack().innermost("threads"):
        return min(threads, int(variable))
    return threads


@dataclass(frozen=True)
class ThreadSplit:
    """How many workers a kernel has, and how many BLAS threads each."""

    workers: int
    blas: int | None  # None shares out what the workers leave
    threads: int

    @classmethod
    def of(cls, workers: int | None, blas: int | None, work: float) -> ThreadSplit:
        """Return the split for ``work`` multiply-adds, from the counts that the caller asked for.

        An enclosing ``share`` caps both counts, and a count that is None comes from the budget.
        """
        threads = budget()
        ceiling = own_stack().innermost("ceiling")
        blas = None if blas is None else count("blas", blas)
        if workers is None:
            workers = max(1, min(threads // (blas or 1), int(work / _WORK_FOR_A_THREAD)))
            threads = min(threads, max(1, int(work / _WORK_FOR_A_THREAD)))
        workers = count("workers", workers)
        if ceiling:
            workers = min(workers, ceiling)
            blas = blas and min(blas, ceiling // workers)
        return cls(workers, blas, threads)

    def map(self, function: Callable[[T], R], items: list[T]) -> list[R]:
        workers = last_run.workers = max(1, min(self.workers, len(items)))
        spare = max(1, self.threads // workers)
        blas = self.blas or min(spare, enclosing("blas") or spare)
        return fan_out(function, items, workers, WorkerLimits({"blas": blas}, blas))
