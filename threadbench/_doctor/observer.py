"""Sampling a running program's threads, at a cost too small to slow it."""

from __future__ import annotations

import contextlib
import mmap
import os
import time
from collections import Counter
from dataclasses import dataclass, field

from threadbench._doctor.foreground import Foreground
from threadbench._doctor.owners import Family, owner
from threadbench._doctor.torch_time import TorchTime
from threadbench._machine import cgroup, procfs
from threadbench._machine.budget import Budget, cpu_budget
from threadbench._runtimes.catalogue import pool_in

_INTERVAL = 0.05
_EARLY_SAMPLES = 12  # after these a verdict is possible, and half the rate is enough
_OWN_SHARE = 0.01  # of one CPU: with many threads, samples come less often
_RESIDENT_FIELD = 21
# A cause is named once it shows this often. Pools spin briefly as they load, which is no trouble.
FEWEST_SAMPLES = 6
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Moment:
    """The threads that were running or waiting for a CPU."""

    processes: tuple[tuple[tuple[str, int], ...], ...]  # for each: (owner, threads) pairs
    cpus: int  # how many CPUs those threads were allowed on

    @property
    def runnable(self) -> int:
        return sum(count for process in self.processes for _, count in process)


@dataclass
class Observation:
    """All that was seen of a program from its start to its end."""

    budget: Budget
    moments: Counter[Moment] = field(default_factory=Counter)
    pools: dict[str, None] = field(default_factory=dict)  # those loaded, in order
    most_processes: int = 1
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    involuntary_switches: int = 0
    page_faults: int = 0
    repeated_faults: int = 0  # beyond those that reaching the peak size takes
    fault_seconds: float = 0.0  # an estimate for the repeated ones
    periods: int = 0
    throttled_periods: int = 0
    torch_time: TorchTime | None = None

    @property
    def throttled_share(self) -> float:
        return self.throttled_periods / self.periods if self.periods else 0.0


class _Sampler:
    """Adds a look at a program's threads to an Observation."""

    def __init__(self, pid: int, seen: Observation) -> None:
        self._family = Family(pid)
        self._seen = seen
        self._owners: dict[int, str] = {}
        self._mapped: dict[int, float] = {}  # when each process's libraries are next looked at
        self.peak_pages: dict[int, int] = {}

    def _libraries(self, pid: int) -> list[tuple[int, int, str]]:
        ranges = procfs.code_ranges(pid)
        self._seen.pools |= dict.fromkeys(filter(None, (pool_in(path) for *_, path in ranges)))
        self._mapped[pid] = time.monotonic() + 2
        return [each for each in ranges if pool_in(each[2])]

    def sample(self) -> None:
        members = self._family.members()
        processes = []
        cpus = set()
        for pid in members:
            running: list[int] = []
            for thread in procfs.threads(pid):
                if fields := procfs.status(pid, thread):
                    if fields[0] == "R":
                        running.append(thread)
                    pages = int(fields[_RESIDENT_FIELD])
                    self.peak_pages[pid] = max(pages, self.peak_pages.get(pid, 0))
            strangers = [thread for thread in running if thread not in self._owners]
            if strangers or time.monotonic() > self._mapped.get(pid, 0):
                ranges = self._libraries(pid)
                self._owners |= {each: owner(pid, each, ranges) or UNKNOWN for each in strangers}
            for thread in running:
                with contextlib.suppress(OSError):
                    cpus |= os.sched_getaffinity(thread)
            if running:
                processes.append(
                    tuple(sorted(Counter(map(self._owners.__getitem__, running)).items()))
                )
        self._seen.most_processes = max(self._seen.most_processes, len(members))
        self._seen.moments[Moment(tuple(sorted(processes)), len(cpus))] += 1


def _seconds_a_fault(pages: int = 1024) -> float:
    """What the kernel takes here to hand out a page and take it back."""
    started = time.perf_counter()
    with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as block:
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_NOHUGEPAGE)
        block[:: mmap.PAGESIZE] = bytes(pages)
    return (time.perf_counter() - started) / pages


def observe(program: Foreground) -> Observation:
    """Watch a program and its descendants until it ends."""
    seen = Observation(cpu_budget())
    before = cgroup.throttling()
    sampler = _Sampler(program.pid, seen)
    pause = _INTERVAL
    while (usage := program.wait(pause)) is None:
        started = time.process_time()
        sampler.sample()
        # One costly sample, as when new threads are identified, should not leave a long gap.
        pause = max(
            _INTERVAL * (1 + (seen.moments.total() > _EARLY_SAMPLES)),
            0.8 * pause + 0.2 * (time.process_time() - started) / _OWN_SHARE,
        )
    seen.seconds = time.monotonic() - program.started
    seen.cpu_seconds = usage.ru_utime + usage.ru_stime
    seen.involuntary_switches = usage.ru_nivcsw
    seen.page_faults = usage.ru_minflt
    needed = max(sum(sampler.peak_pages.values()), usage.ru_maxrss * 1024 // mmap.PAGESIZE)
    seen.repeated_faults = max(0, usage.ru_minflt - needed)
    if seen.repeated_faults:
        seen.fault_seconds = min(usage.ru_stime, seen.repeated_faults * _seconds_a_fault())
    seen.periods, seen.throttled_periods = (
        b - a for a, b in zip(before, cgroup.throttling(), strict=True)
    )
    return seen
