"""Watching a running call for a hang, a lack of memory and the end of the budget."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

from threadbench._machine import memory
from threadbench._measure.group import ProcessGroup
from threadbench._measure.messages import CutOff, MeasureError, OutOfTime

LONGEST_CALL = 600.0  # a call is hung after this long, or 20 times its forecast if that is longer
LONGEST_IDLE = 20.0  # or after this long without using the CPU, or 10 times its forecast
POLL_SECONDS = 0.25
_PAUSE_SECONDS = 4 * POLL_SECONDS
_IDLE_SHARE = 0.01  # of one CPU: below this a process is waiting, not working


@dataclass(frozen=True)
class Limits:
    """The limits of time and memory at which a running call is stopped."""

    deadline: float = math.inf  # the end of the budget, on the monotonic clock
    seconds: float = math.inf
    idle_seconds: float = math.inf
    cut_off: float = math.inf
    most_bytes: float = math.inf
    headroom: int = 0  # the call is stopped rather than leave the machine less memory than this


class Deadlines:
    """A study's deadline and timeouts, from which each call's ``Limits`` are made."""

    def __init__(self, budget: float | None, timeout: float | None) -> None:
        self.deadline = math.inf if budget is None else time.monotonic() + budget
        self.start_seconds = 0.0  # what a new worker costs before its first call
        self.headroom = memory.headroom()
        self._timeout = timeout
        self._idle = min(LONGEST_IDLE, max(3.0, (budget or math.inf) / 5))

    def limits(self, expected: float | None = 0.0) -> Limits:
        """Return the limits for a call that is forecast to take ``expected`` seconds.

        If ``expected`` is None, the call never counts as hung, unless the user gave a timeout.
        """
        limits = Limits(self.deadline, headroom=self.headroom)
        if self._timeout is not None:
            return replace(limits, seconds=self._timeout)
        if expected is None:
            return limits
        longest = max(LONGEST_CALL, 20 * expected)
        return replace(limits, seconds=longest, idle_seconds=max(self._idle, 10 * expected))


def over_limit(resident: int) -> MeasureError:
    return MeasureError(
        "failed", f"it used {resident / 1e6:,.0f} MB, which is over the memory limit"
    )


class Watchdog:
    """Checks one running call against its ``Limits``, and raises an error if one is exceeded."""

    def __init__(self, group: ProcessGroup, limits: Limits, since: float | None = None) -> None:
        self._group = group
        self._limits = limits
        self._started = self._progressed = self._awake = since or time.monotonic()
        self._cpu_seconds = 0.0
        self.peak_bytes = 0
        self.resident: list[int] = []  # the resident bytes at each check
        self.was_paused = False

    def seconds_to_wait(self) -> float:
        """How long to wait before the next ``check``."""
        limits = self._limits
        now = time.monotonic()
        return max(
            0.001, min(POLL_SECONDS, limits.deadline - now, self._started + limits.cut_off - now)
        )

    def notice_pause(self) -> None:
        """Discount any time for which threadbench itself was suspended, as by Ctrl-Z."""
        now = time.monotonic()
        if (absence := now - self._awake) > _PAUSE_SECONDS:
            self.was_paused = True
            self._started += absence
            self._progressed += absence
        self._awake = now

    def check(self) -> None:
        self.notice_pause()
        now = time.monotonic()
        limits = self._limits
        resident, cpu_seconds = self._group.usage()
        self.peak_bytes = max(self.peak_bytes, resident)
        self.resident.append(resident)
        if abs(cpu_seconds - self._cpu_seconds) > max(0.02, _IDLE_SHARE * (now - self._progressed)):
            self._progressed = now
            self._cpu_seconds = cpu_seconds
        if now >= limits.deadline:
            raise OutOfTime
        if memory.available() < limits.headroom:
            raise MeasureError(
                "skipped", f"stopped at {resident / 1e9:.1f} GB, as memory was running out"
            )
        if resident > limits.most_bytes:
            raise over_limit(resident)
        if now - self._started >= limits.cut_off:
            raise CutOff("skipped", f"cut off after {now - self._started:.1f} s")
        advice = "raise --timeout if it needs longer"
        if now - self._started > limits.seconds:
            raise MeasureError("failed", f"hung: no answer in {limits.seconds:.0f} s; {advice}")
        if now - self._progressed > limits.idle_seconds:
            raise MeasureError(
                "failed", f"hung: it used no CPU for {limits.idle_seconds:.0f} s; {advice}"
            )
