"""Warning of a thread that uses a whole pool because a per-thread limit does not reach it.

No thread can set another's OpenMP count, so a server's request threads escape a scope around it.
Nothing here runs until a process has both such a scope and a second thread.
"""

from __future__ import annotations

import _thread
import contextlib
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable

from .._machine import procfs
from .._runtimes.catalogue import runtime_of
from .._runtimes.patching import intercept
from .._runtimes.pool import in_process, warn_once
from .._runtimes.thread_owners import this_process
from .stack import OpenScope, Stack, all_stacks

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_LINGER_SECONDS = 2.0  # the monitor thread exits after this long with no open scope
_FREE_LOOKS = 20  # after this many checks, a thread's exit triggers no more
_CALLER_SECONDS = 0.001
_WORKER_SECONDS = 0.03  # more than an idle worker spins


def _outermost() -> OpenScope | None:
    entries = (entry for stack in all_stacks() for entry in tuple(stack.entries))
    return next((entry for entry in entries if entry.is_watched), None)


def _count_in(stack: Stack | None, knob: str) -> float:
    return (stack and stack.count_of(knob)) or math.inf


class _EscapedThreadMonitor:
    """A monitor that finds threads working outside a limit.

    It compares each thread's CPU time with a baseline taken early in the scope.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_on_duty = False
        self._scope: OpenScope | None = None
        self._before: dict[int, float] = {}
        self._looks = 0
        self._lock = threading.RLock()

    def _used(self, thread: int) -> float:
        return procfs.cpu_seconds(os.getpid(), thread) - self._before.get(thread, 0.0)

    def is_ready_for(self, scope: OpenScope) -> bool:
        """Whether there is a baseline of CPU times for ``scope``.

        If not, take one for next time.
        """
        with self._lock:
            if scope is self._scope:
                return True
            self._scope = scope
            self._before = {}
            self._before = {thread: self._used(thread) for thread in procfs.threads("self")}
            return False

    def _workers(self) -> Counter[str]:
        """Count the threads that have worked in each pool whose limit is not process-wide."""
        shared = {pool.library for pool in in_process if pool.process_wide}
        return Counter(
            owner.pool
            for thread, owner in this_process.owners(os.getpid()).items()
            if owner.pool and owner.pool not in shared
            if thread not in self._before or self._used(thread) > _WORKER_SECONDS
        )

    def _look(self, scope: OpenScope) -> None:
        stacks = {stack.thread: stack for stack in all_stacks()}
        busy = [t for t in threading.enumerate() if self._used(t.native_id or 0) > _CALLER_SECONDS]
        escaped = [t for t in busy if t.ident not in stacks and t is not threading.main_thread()]
        if not escaped:
            return
        self._looks += 1
        others = [stacks.get(thread.ident or 0) for thread in busy if thread not in escaped]
        for pool, workers in self._workers().items():
            knob = runtime_of(pool).knob
            count = scope.wanted.get(knob)
            allowed = sum(_count_in(stack, knob) - 1 for stack in others)
            if count and workers > allowed + (count - 1) * len(escaped):
                warn_once(
                    f"the limit of {count} does not reach {pool} in the thread {escaped[0].name}:"
                    f" call `tb.worker_init(threads={count})` in each such thread, or run the"
                    f" program under `threadbench exec --threads {count}`",
                    topic=f"outside the limit: {pool}",
                )

    def look(self) -> bool:
        """Check for escaped threads, and return whether any watched scope is open."""
        with self._lock:
            scope = _outermost()
            if scope and self.is_ready_for(scope):
                self._look(scope)
            return scope is not None

    def look_as_a_thread_ends(self) -> None:
        """Check for escaped threads just before a thread ends, since its pool's threads end too."""
        if self._looks < _FREE_LOOKS:
            self.look()

    def _keep_watch(self) -> None:
        last_needed = time.monotonic()
        try:
            while time.monotonic() - last_needed < _LINGER_SECONDS:
                time.sleep(min(_LONGEST_PAUSE, _FIRST_PAUSE * (1 + self._looks / 4)))
                last_needed = time.monotonic() if self.look() else last_needed
        finally:
            self.is_on_duty = False

    def go_on_duty(self) -> None:
        """Start the monitor thread, unless it is running.

        The thread is not one of ``threading``'s, so the program neither lists nor joins it.
        """
        if not self.is_on_duty:
            self.is_on_duty = True
            with contextlib.suppress(RuntimeError):  # Python is shutting down
                _thread.start_new_thread(self._keep_watch, ())


_monitor = _EscapedThreadMonitor()
_follows_new_threads = False


def _start(start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    if scope := _outermost():
        run = thread.run

        def run_and_look() -> None:
            del thread.run
            run()
            _monitor.look_as_a_thread_ends()

        _monitor.is_ready_for(scope)
        _monitor.go_on_duty()
        thread.run = run_and_look  # type: ignore[method-assign]
    start(thread)


def watch() -> None:
    """Start watching for escaped threads. Called whenever a user's scope opens."""
    global _follows_new_threads
    if not _follows_new_threads:
        _follows_new_threads = True
        intercept(threading.Thread, "start", _start)
        os.register_at_fork(after_in_child=_monitor.reset)
    if _thread._count() and not _monitor.is_on_duty:
        _monitor.go_on_duty()
