"""The interfaces through which a scope changes a library's setting and restores it."""

from __future__ import annotations

import os
import threading
import warnings
from abc import ABC, abstractmethod
from typing import Any

from .reading import PoolInfo, Reading

# Guards everything process-wide. Re-entrant, as a scope may be left from a finalizer.
lock = threading.RLock()
_warned: set[str] = set()
in_process: list[Pool] = []  # the pools found so far, less any that another pool owns

if hasattr(os, "register_at_fork"):
    # Taking the lock for the fork means that the child never inherits a half-made change.
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def warn_once(message: str, topic: str | None = None) -> None:
    """Issue a RuntimeWarning, unless one has been issued for the same topic or message."""
    if (topic or message) not in _warned:
        _warned.add(topic or message)
        warnings.warn(f"threadbench: {message}", RuntimeWarning, stacklevel=2)


class AtMost(int):
    """A thread count that is only a ceiling: a larger pool is lowered to it, and none is raised."""


class Control(ABC):
    """One setting of one library. ``owner`` identifies the thread that the change is for."""

    library: str
    knob: str
    process_wide = False

    @abstractmethod
    def swap(self, value: Any, owner: int) -> Any:
        """Apply ``value``, and return what ``restore`` needs to undo that."""

    @abstractmethod
    def restore(self, saved: Any, owner: int) -> None: ...

    def violation(self, wanted: Any) -> str | None:
        """Return a warning to give as a scope ends, or None if the value ``wanted`` held."""
        return None


class Pool(Control):
    """A thread pool whose size each calling thread has for itself."""

    path: str | None = None
    version: str | None = None
    kernel: str | None = None
    maximum: int | None = None
    hangs_after_fork = False  # GNU OpenMP waits for threads that the child does not have
    forked = False
    own_call = "the call that sets it"  # the call with which a program overrules a limit

    @abstractmethod
    def get(self) -> int: ...

    @abstractmethod
    def set(self, count: int) -> None: ...

    def observe(self) -> list[Reading]:
        return [Reading(self.library, self.knob, self.get())]

    def idle(self) -> list[Reading]:
        """Return readings of the knob ``wait``: whether the pool's idle threads spin or sleep."""
        return []

    def owns(self, other: Pool) -> bool:
        """Whether limiting ``other`` would write to one of this pool's own counts."""
        return False

    def is_unused(self) -> bool:
        """Whether the pool's knob is known to have made no difference to the work so far."""
        return False

    def overruled(self, count: int, wanted: int, call: str) -> str:
        return (
            f"the program gave {self.library} {count} threads itself, over the limit of {wanted}:"
            f" remove {call}, or make its count {wanted}"
        )

    def violation(self, wanted: int) -> str | None:
        count = self.get()
        return self.overruled(count, wanted, self.own_call) if count > wanted else None

    def info(self) -> PoolInfo:
        about = self.maximum, self.process_wide, self.version, self.kernel, self.path
        return PoolInfo(self.library, self.knob, self.get(), *about)

    def allowed(self, count: int) -> int:
        if self.forked and count > 1:
            warn_once(
                f"{self.library} stays at 1 thread, because more would hang in a forked process:"
                " start workers with the spawn method to use more"
            )
            return 1
        return min(int(count), self.get()) if type(count) is AtMost else count

    def within_maximum(self, count: int, variable: str) -> int:
        """Cap ``count`` at the pool's maximum, and warn that ``variable`` fixed it at start-up."""
        if self.maximum is None or count <= self.maximum:
            return count
        warn_once(
            f"{self.library} cannot run {count} threads: its maximum is {self.maximum};"
            f" set {variable} before Python starts to raise it"
        )
        return self.maximum

    def change(self, count: int) -> None:
        self.set(count)
        if count > 1 and (actual := self.get()) != count:
            self.maximum = actual
            warn_once(f"{self.library} cannot run {count} threads: its maximum is {actual}")

    def swap(self, value: int, owner: int) -> Any:
        previous = self.get()
        count = self.allowed(value)
        if count != previous:
            self.change(count)
        return previous

    def restore(self, saved: Any, owner: int) -> None:
        self.set(1 if self.forked else saved)


class ProcessWide(Control):
    """A process-wide setting. Each thread claims a value, and ``settle`` combines the claims."""

    process_wide = True

    def __init__(self) -> None:
        self.claims: dict[int, Any] = {}

    @abstractmethod
    def remember(self) -> None:
        """Save the state to restore later. It is called before any thread has asked for a value."""

    @abstractmethod
    def settle(self) -> None:
        """Apply the values that threads ask for or, with none left, restore the saved state."""

    def swap(self, value: Any, owner: int) -> Any:
        with lock:
            if not self.claims:
                self.remember()
            previous = self.claims.get(owner)
            self.claims[owner] = value
            try:
                self.settle()
            except BaseException:  # such as a warning that the user has turned into an error
                self.restore(previous, owner)
                raise
        return previous

    def restore(self, saved: Any, owner: int) -> None:
        with lock:
            if saved is not None:
                self.claims[owner] = saved
            elif self.claims.pop(owner, None) is None:
                return
            self.settle()


class SharedPool(ProcessWide, Pool):
    """A pool with one size for the whole process: the smallest that any thread has asked for."""

    stock = 0  # its size before the first claim

    @property
    def limit(self) -> int | None:
        return min(self.claims.values(), default=None)

    def swap(self, value: int, owner: int) -> Any:
        is_plain = type(value) is int and not self.forked and value <= (self.maximum or value)
        return ProcessWide.swap(self, value if is_plain else self.allowed(value), owner)

    def remember(self) -> None:
        self.stock = self.get()

    def settle(self) -> None:
        if not self.claims:
            if self.get() != self.stock:
                self.set(self.stock)
        elif (count := min(self.claims.values())) != self.get():
            self.change(count)

    def note_own_count(self, count: int, call: str) -> None:
        """Warn if the program has itself set a count above the limit, and leave it in place."""
        if (limit := self.limit) and count > limit:
            warn_once(self.overruled(count, limit, call), self.library)
