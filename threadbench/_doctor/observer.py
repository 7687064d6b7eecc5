"""Sampling a running program's threads, at a cost too small to slow it."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from threadbench._doctor.blas_locks import BlasLocks
from threadbench._doctor.owners import OWN, SAMPLER, UNKNOWN, ProcessTree, owner
from threadbench._doctor.stack_samples import StackSamples, TorchTime
from threadbench._launch.foreground import Foreground
from threadbench._launch.sampler import REGISTERED_SUFFIX
from threadbench._machine import cgroup, other_load, procfs
from threadbench._machine.budget import Budget, allowed_cpus, cpu_budget
from threadbench._machine.thread_starts import CodeMap
from threadbench._measure.sockets import Sockets
from threadbench._runtimes.catalogue import REGISTERED, pool_in, runtime_of
from threadbench._settings.variables import relevant

_INTERVAL = 0.05
_EARLY_SAMPLES = 12  # after these a verdict is possible, and half the rate is enough
_OWN_SHARE = 0.01  # of one CPU: with many threads, samples come less often
_RESIDENT_FIELD = 21
# A cause is named once it shows this often. Pools spin briefly as they load, which is no trouble.
FEWEST_SAMPLES = 6
_SMALLEST_SHARE = 0.15
_MAP_SECONDS = 2.0
_HUNG_SECONDS = 2.0
_MOST_SERVER_PROCESSES = 300


@dataclass(frozen=True)
class SchedulerSample:
    """One sample of a program's threads that were running or waiting for a CPU."""

    processes: tuple[tuple[tuple[str, int], ...], ...]  # for each: (owner, threads) pairs
    cpus: int  # how many CPUs those threads were allowed on

    @property
    def runnable(self) -> int:
        return sum(count for process in self.processes for _, count in process)


@dataclass
class Observation:
    """All that was seen of a program from its start to its end."""

    budget: Budget
    moments: Counter[SchedulerSample] = field(default_factory=Counter)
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
    locked_out: Counter[str] = field(default_factory=Counter)  # samples, by the lock's pool
    stacks: StackSamples | None = None
    idle_spins: Counter[frozenset[str]] = field(default_factory=Counter)  # samples, by the pools
    hung_forks: dict[int, float] = field(default_factory=dict)  # for each pid, its longest wait
    allowed_cpus: int = 1
    other_cpus: float = 0.0  # that other programs used, on average
    variables: dict[str, str] = field(default_factory=dict)  # of the last process that worked
    port: int | None = None  # where the program waited for requests

    def is_often(self, samples: int) -> bool:
        return samples >= max(FEWEST_SAMPLES, _SMALLEST_SHARE * self.moments.total())

    @property
    def throttled_share(self) -> float:
        return self.throttled_periods / self.periods if self.periods else 0.0


class _Libraries:
    """A snapshot of the addresses of a process's libraries, which expires in a few seconds."""

    def __init__(self, pid: int) -> None:
        self.code = CodeMap(pid)
        self.locks = BlasLocks(pid)
        self.good_until = time.monotonic() + _MAP_SECONDS


class _Sampler:
    """Samples a program's threads, and adds each sample to an Observation."""

    def __init__(self, pid: int, seen: Observation, folder: Path) -> None:
        self._folder = folder
        self._family = ProcessTree(pid)
        self._seen = seen
        self._owners: dict[int, str] = {}
        self._libraries: dict[int, _Libraries] = {}
        self._in_openmp_since: dict[int, float] = {}  # by the pid of a fork that sleeps there
        self._ports_due = time.monotonic() + _MAP_SECONDS
        self.peak_pages: dict[int, int] = {}
        self.cpu_ticks: dict[int, int] = {}  # by thread, as not every child is waited for

    def _states(self, pid: int) -> dict[int, str]:
        states = {}
        for thread in procfs.threads(pid):
            if fields := procfs.status(pid, thread):
                states[thread] = fields[0]
                self.cpu_ticks[thread] = sum(map(int, fields[procfs.TIME_FIELDS]))
                pages = int(fields[_RESIDENT_FIELD])
                self.peak_pages[pid] = max(pages, self.peak_pages.get(pid, 0))
        return states

    def _identify(self, pid: int, running: list[int]) -> None:
        """Find the owner of each running thread, when one is new or the library map is stale.

        Known threads are looked up again too, since OpenMP's may turn to another library.
        """
        is_due = pid not in self._libraries or time.monotonic() > self._libraries[pid].good_until
        if is_due or any(thread not in self._owners for thread in running):
            for path in self._folder.glob(f"*{REGISTERED_SUFFIX}"):
                if len(lines := path.read_text().splitlines()) > 1:
                    REGISTERED.learn(lines[0], lines[1:])
                    pool_in.cache_clear()
            self._libraries[pid] = _Libraries(pid)
            code = self._libraries[pid].code
            self._seen.pools |= dict.fromkeys(filter(None, (pool_in(r[2]) for r in code.ranges)))
            if running:
                self._seen.variables = relevant(procfs.environment(pid))
            self._owners |= {thread: owner(code, pid, thread) for thread in running}

    def _locks_awaited(self, pid: int, states: dict[int, str]) -> set[str]:
        """Return the OpenBLAS pools on whose locks the program's own threads are asleep.

        A thread waits for such a lock only while another of the program's threads holds it.
        """
        own = [thread for thread in states if self._owners.get(thread) == OWN]
        if len(own) < 2 or not any(states[thread] == "R" for thread in own):
            return set()
        asleep = (thread for thread in own if states[thread] == "S")
        return set(filter(None, map(self._libraries[pid].locks.awaited_by, asleep)))

    def _sleeps_in_pool(self, pid: int, thread: int) -> str | None:
        """Return the pool in whose code a sleeping thread waits, as at a barrier."""
        code = self._libraries[pid].code
        return next(filter(None, map(pool_in, code.waiting_files(thread))), None)

    def _note_hang(self, pid: int, running: list[int]) -> None:
        is_stuck = not running and procfs.is_fork(pid) and self._sleeps_in_pool(pid, pid)
        if not (is_stuck and (is_stuck == "torch" or is_stuck.startswith("libgomp"))):
            self._in_openmp_since.pop(pid, None)
            return
        waited = time.monotonic() - self._in_openmp_since.setdefault(pid, time.monotonic())
        if waited > _HUNG_SECONDS:
            if not self._seen.hung_forks:  # the report would otherwise wait for ever too
                message = f"process {pid} hangs after a fork: stop the program for the fix"
                print(f"threadbench: {message}", file=sys.stderr, flush=True)
            self._seen.hung_forks[pid] = waited

    def _idle_spinners(self, pid: int, running: list[int]) -> set[str]:
        """Return the pools that run although no thread has work for them or waits for them."""
        owners = {self._owners[thread] for thread in running}
        can_spin = all(each not in (OWN, UNKNOWN) and runtime_of(each).spins({}) for each in owners)
        if not (owners and can_spin):
            return set()
        own = (each for each in procfs.threads(pid) if self._owners.get(each, OWN) == OWN)
        return set() if any(self._sleeps_in_pool(pid, each) for each in own) else owners

    def _note_port(self, members: list[int]) -> None:
        """Record the port on which the program listens, if it is a server.

        A distributed job listens too, but its processes are connected among themselves.
        """
        self._ports_due = time.monotonic() + _MAP_SECONDS
        listening, remote = Sockets.of(members)
        self._seen.port = None if listening & remote else min(listening, default=self._seen.port)

    def sample(self) -> None:
        members = self._family.members()
        processes = []
        cpus = set()
        awaited = set()
        spinners = set()
        for pid in members:
            states = self._states(pid)
            running = [thread for thread, state in states.items() if state == "R"]
            self._identify(pid, running)
            running = [thread for thread in running if self._owners[thread] != SAMPLER]
            self._note_hang(pid, running)
            spinners |= self._idle_spinners(pid, running)
            awaited |= self._locks_awaited(pid, states)
            for thread in running:
                with contextlib.suppress(OSError):
                    cpus |= os.sched_getaffinity(thread)
            if running:
                processes.append(
                    tuple(sorted(Counter(map(self._owners.__getitem__, running)).items()))
                )
        self._libraries = {pid: self._libraries[pid] for pid in members}
        self._seen.most_processes = max(self._seen.most_processes, len(members))
        self._seen.moments[SchedulerSample(tuple(sorted(processes)), len(cpus))] += 1
        self._seen.locked_out.update(awaited)
        if spinners:
            self._seen.idle_spins[frozenset(spinners)] += 1
        if time.monotonic() > self._ports_due and len(members) <= _MOST_SERVER_PROCESSES:
            self._note_port(members)


def _seconds_a_fault(pages: int = 1024) -> float:
    """Measure the seconds that the kernel takes to hand out a page and take it back."""
    started = time.perf_counter()
    with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as block:
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_NOHUGEPAGE)
        block[:: mmap.PAGESIZE] = bytes(pages)
    return (time.perf_counter() - started) / pages


def observe(program: Foreground, folder: Path) -> Observation:
    """Watch a program and its descendants until it ends.

    Its Python processes write their samples into ``folder``.
    """
    seen = Observation(cpu_budget())
    before = cgroup.throttling()
    cpus = allowed_cpus()
    busy_before = other_load.busy_seconds(cpus) - time.process_time()
    sampler = _Sampler(program.pid, seen, folder)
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
    busy = other_load.busy_seconds(cpus) - time.process_time() - busy_before
    seen.cpu_seconds = max(
        seen.cpu_seconds, sum(sampler.cpu_ticks.values()) / os.sysconf("SC_CLK_TCK")
    )
    seen.allowed_cpus, seen.other_cpus = len(cpus), max(0.0, busy - seen.cpu_seconds) / seen.seconds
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
