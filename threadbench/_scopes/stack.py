"""Each thread's stack of open scopes. They may close in any order."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from itertools import count, product
from typing import Any

from .._runtimes import registry
from .._runtimes.catalogue import REGISTERED, RUNTIMES
from .._runtimes.imports import ImportWatcher
from .._runtimes.joblib import JoblibPool
from .._runtimes.pool import Control, lock, warn_once
from .._settings.catalogue import KNOBS


class OpenScope:
    """One opening of a scope: the values that it wants, and the saved state to restore."""

    __slots__ = ("ceiling", "is_watched", "saved", "stack", "threads", "wanted", "within")

    def __init__(
        self,
        wanted: dict[str, Any],
        threads: int | None = None,
        ceiling: int | None = None,
        within: tuple[int, ...] | None = None,
        is_watched: bool = False,
    ) -> None:
        self.wanted = wanted  # knob -> value
        self.threads = threads  # how many threads parallel work inside may use in all
        self.ceiling = ceiling  # what no scope inside may go above
        self.within = within  # the CPUs that no scope inside may leave
        self.is_watched = is_watched  # whether other threads that escape it get a warning
        self.saved: dict[Control, Any] = {}
        self.stack: Stack | None = None


def check(entry: OpenScope) -> None:
    """Warn about each pool that lacks the value that the thread's innermost scope wanted."""
    for control in tuple(entry.saved):
        if violation := control.violation(entry.wanted[control.knob]):
            warn_once(violation, topic=control.library)


class Stack:
    """The scopes that one thread has open, the innermost last."""

    def __init__(self) -> None:
        self.owner = next(_owners)
        self.thread = threading.get_ident()
        self.entries: list[OpenScope] = []
        self._applying = False  # applying a limit may itself load a library, as numba does

    def innermost(self, name: str) -> Any:
        for entry in reversed(self.entries):
            if (value := getattr(entry, name)) is not None:
                return value
        return None

    def count_of(self, knob: str) -> int | None:
        """Return a knob's value in the innermost scope that sets it. Any thread may call this."""
        entries = reversed(tuple(self.entries))
        return next((entry.wanted[knob] for entry in entries if knob in entry.wanted), None)

    def push(self, entry: OpenScope) -> None:
        """Open a scope. Only the stack's own thread may call this."""
        registry.refresh()
        if self.entries:
            self.catch_up()
        entry.stack = self
        entry.saved = {}
        self.entries.append(entry)
        wanted = entry.wanted
        saved = entry.saved
        owner = self.owner
        controls = tuple(registry.controls)
        self._applying = True
        try:
            for control in controls:
                if control.knob in wanted:
                    saved[control] = control.swap(wanted[control.knob], owner)
        except BaseException:
            self._close(entry)
            raise
        finally:
            self._applying = False
        if len(registry.controls) != len(controls):
            self.catch_up()

    def pop(self, entry: OpenScope) -> None:
        """Close a scope.

        If it is the calling thread's innermost, warn of limits that did not hold.
        """
        with lock:
            if self.entries[-1] is not entry or self.thread != threading.get_ident():
                return self._close(entry)
            try:
                check(entry)
            finally:
                self.entries.pop()
                for control, saved in reversed(entry.saved.items()):
                    control.restore(saved, self.owner)
                entry.stack = None

    def _close(self, entry: OpenScope) -> None:
        """Close a scope at any depth. Another thread can restore only the process-wide settings."""
        own = self is getattr(_local, "stack", None)
        with lock:
            position = self.entries.index(entry)
            del self.entries[position]
            later = self.entries[position:]
            for control, saved in reversed(entry.saved.items()):
                for heir in later:
                    if control in heir.saved:  # it stays in force, and will restore in our place
                        heir.saved[control] = saved
                        break
                else:
                    if own or control.process_wide:
                        control.restore(saved, self.owner)
            entry.stack = None

    def catch_up(self) -> None:
        """Apply the open scopes to pools that were loaded after they opened."""
        own = self is getattr(_local, "stack", None)
        with lock:
            if self._applying:
                return
            if own:
                self._applying = True
            try:
                for entry, control in product(self.entries, registry.controls):
                    due = control.knob in entry.wanted and control not in entry.saved
                    if due and (own or control.process_wide):
                        entry.saved[control] = control.swap(entry.wanted[control.knob], self.owner)
            finally:
                if own:
                    self._applying = False

    def abandon(self) -> None:
        """Close the scopes of a thread that has ended, which lifts its process-wide settings."""
        with lock:
            _stacks.pop(self.owner, None)
            for entry in self.entries[::-1]:
                self._close(entry)


class _Lifetime:
    """A thread-local object whose finalizer closes a thread's scopes when the thread ends."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._finalizing = sys.is_finalizing

    def __del__(self) -> None:
        if not self._finalizing():
            self._stack.abandon()


_owners = count()
_local = threading.local()
_stacks: dict[int, Stack] = {}


def own_stack() -> Stack:
    try:
        stack: Stack = _local.stack
    except AttributeError:
        stack = _local.stack = Stack()
        _local.lifetime = _Lifetime(stack)
        with lock:
            _stacks[stack.owner] = stack
            if _watcher not in sys.meta_path:
                sys.meta_path.insert(0, _watcher)
    return stack


def all_stacks() -> tuple[Stack, ...]:
    return tuple(_stacks.values())


def catch_up() -> None:
    """Bring libraries that have been loaded lately under every thread's open scopes."""
    registry.refresh()
    for stack in all_stacks():
        stack.catch_up()


def _forget_other_threads() -> None:
    for stack in all_stacks():
        if stack is not getattr(_local, "stack", None):
            stack.abandon()


def _may_bring_a_pool(module: str, is_compiled: bool) -> bool:
    is_likely = is_compiled or module in _PACKAGES
    return is_likely and any(stack.entries for stack in all_stacks())


def _after_import() -> None:
    registry.refresh(even_if_unchanged=True)
    catch_up()


class _ScopedImports(ImportWatcher):
    """An import hook for libraries that are sized as they load.

    Such a library gets the smallest count that any thread's scope wants.
    """

    def execute(self, name: str, load: Callable[[], None]) -> None:
        runtime = _PACKAGES.get(name)
        knob = runtime.knob if runtime else ""
        counts = [wanted for stack in all_stacks() if (wanted := stack.count_of(knob))]
        with runtime.importing(min(counts)) if runtime and counts else contextlib.nullcontext():
            load()


_PACKAGES = {runtime.package: runtime for runtime in RUNTIMES}
_watcher = _ScopedImports(_may_bring_a_pool, _after_import)
JoblibPool.threads_in_all = staticmethod(lambda: own_stack().innermost("threads"))
REGISTERED.listeners.append(catch_up)
registry.controls[:0] = [knob.control for knob in KNOBS.values() if knob.control]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
