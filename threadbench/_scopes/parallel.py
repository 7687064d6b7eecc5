"""Workers that do not multiply threads: ``parallel_map``, and ``worker_init`` for other pools."""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

from .._runtimes import registry
from .._runtimes.torch import carry_modes
from .._settings.catalogue import POOL_KNOBS
from .._settings.values import count
from .scope import Limit, Scope, for_every_pool
from .share import whole
from .stack import OpenScope, Stack, own_stack

T = TypeVar("T")
R = TypeVar("R")


@cache
def _executor() -> ThreadPoolExecutor:
    # It starts a thread only when none is idle. Keeping them saves each one's OpenMP team too,
    # and having no cap means that a nested map never waits for a thread that its parent holds.
    return ThreadPoolExecutor(sys.maxsize, thread_name_prefix="threadbench")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)


class WorkerLimits(Scope):
    """The scope of one worker: its thread counts, and a ceiling of ``threads`` for inner scopes."""

    def __init__(self, counts: dict[str, int], threads: int) -> None:
        super().__init__()
        self._counts = counts
        self._threads = threads
        self._within = own_stack().innermost("within")

    def _entry(self, stack: Stack) -> OpenScope:
        return OpenScope(self._counts, self._threads, self._threads, self._within)


def available_threads() -> int:
    """How many threads parallel work may use here: the enclosing count, share or CPU budget."""
    stack = own_stack()
    return stack.innermost("threads") or whole(stack)


def allowance(workers: int) -> WorkerLimits:
    """Return the limits for one of ``workers`` threads: an equal part of the available threads.

    No pool gets more than an enclosing scope gives it.
    """
    each = max(1, available_threads() // workers)
    enclosing = {k: v for entry in own_stack().entries for k, v in entry.wanted.items()}
    return WorkerLimits({knob: min(each, enclosing.get(knob, each)) for knob in POOL_KNOBS}, each)


def fan_out(fn: Callable[[T], R], items: list[T], workers: int, scope: Scope) -> list[R]:
    """Map ``fn`` over ``items`` on up to ``workers`` threads, each of them inside ``scope``."""
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    pending = enumerate(items)
    taking = threading.Lock()
    stop = threading.Event()
    modes = carry_modes()

    def work() -> None:
        with scope, modes():
            while not stop.is_set():
                with taking:
                    taken = next(pending, None)
                if taken is None:
                    return
                try:
                    results[taken[0]] = fn(taken[1])
                except BaseException as error:  # noqa: BLE001  (raised again in the caller)
                    errors[taken[0]] = error
                    stop.set()

    with scope:  # held here too, so that process-wide limits do not lapse between workers
        if min(workers, len(items)) <= 1:
            return [fn(item) for item in items]
        running = []
        try:
            for _ in range(min(workers, len(items))):
                running.append(_executor().submit(contextvars.copy_context().run, work))
            for future in running:
                future.result()
        finally:
            stop.set()
            wait(running)
    if errors:
        raise errors[min(errors)]
    return results


def parallel_map(
    fn: Callable[[T], R], items: Iterable[T], *, workers: int | None = None
) -> list[R]:
    """Compute ``[fn(item) for item in items]`` on threads, with the CPU budget split among them.

    Each thread has one BLAS and torch thread, or more when there are fewer items than CPUs. After
    an exception no new item starts, and the exception of the earliest item is raised.

    Args:
        fn: The function to call with each item. It sees the caller's context variables and torch's
            gradient mode, but not autocast.
        items: The items, which are all read before the first call.
        workers: The most threads to use. The default is the count of the enclosing ``limit`` or
            ``share``, or else the CPU budget.

    Returns:
        A list of the results, in the order of ``items``.

    Example:
        >>> import threadbench as tb
        >>> tb.parallel_map(abs, [-1, 2, -3])
        [1, 2, 3]
    """
    wanted = available_threads() if workers is None else count("workers", workers)
    listed = list(items)
    threads = max(1, min(wanted, len(listed), own_stack().innermost("ceiling") or wanted))
    return fan_out(fn, listed, threads, allowance(threads))


def worker_init(worker_id: int | None = None, *, threads: int = 1) -> None:
    """Limit the calling worker to ``threads`` threads in every library, for the rest of its life.

    Pass this function as a DataLoader's ``worker_init_fn``, or as the ``initializer`` of a process
    or thread pool. Libraries that the worker imports later are limited too.

    Args:
        worker_id: Ignored. It is accepted because a DataLoader passes it.
        threads: The count for every library. To change it, pass
            ``functools.partial(tb.worker_init, threads=2)``.

    Returns:
        None. The limit ends when the worker's thread or process does.

    Example:
        >>> import threadbench as tb
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> with ThreadPoolExecutor(2, initializer=tb.worker_init) as pool:
        ...     list(pool.map(abs, [-1, 2, -3]))
        [1, 2, 3]
    """
    threads = count("threads", threads)
    if registry.was_forked():
        registry.refresh()
        registry.mark_forked()
    Limit(for_every_pool(threads), threads).__enter__()
