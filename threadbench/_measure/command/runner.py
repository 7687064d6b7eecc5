"""The Runner for commands."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from threadbench._launch import inside, launch
from threadbench._launch.program import cannot_run, filled
from threadbench._machine import memory, procfs
from threadbench._machine.budget import allowed_cpus
from threadbench._machine.identity import Gpu
from threadbench._measure.command import reports
from threadbench._measure.group import Group, ending, last_words, tail
from threadbench._measure.messages import MeasureError, Measurement, Task, Turn
from threadbench._measure.runner import Runner
from threadbench._measure.verify import own_code, verified
from threadbench._measure.watch import Patience, Watch
from threadbench._runtimes.catalogue import pool_in
from threadbench._runtimes.openmp import SHOW_BANNER, without_banner
from threadbench._runtimes.reading import PoolInfo
from threadbench._settings.settings import Settings, values
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import PLAIN_PHASE, JobInfo
from threadbench._workloads.signature import Parameter, Signature
from threadbench._workloads.target import Target

MAX_OUTPUT_BYTES = 8 << 20  # of each stream, the end is kept
_FIRST_RUN_POLL = 0.05  # while its libraries are unknown, a program is looked at more often


@contextlib.contextmanager
def _thread_pinned(cpus: tuple[int, ...]) -> Iterator[None]:
    """A new process inherits the mask of the thread that starts it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class CommandRunner(Runner):
    """Each call is one whole run of the command, under variables for the settings."""

    is_resident = False
    alive = True

    def __init__(self, command: Command, patience: Patience) -> None:
        self._command = command
        self._patience = patience
        self._pools: list[PoolInfo] | None = None  # known once it has run
        self._inter_op: int | None = None

    def begin(self) -> None:
        """No process waits between runs, so there is none to start, empty or close."""

    release = close = begin

    def select(self, target: Target) -> None:
        """A command is a family of one."""

    def signature(self) -> Signature:
        return Signature({name: Parameter() for name in self._command.placeholders})

    def jobs(self, params: dict[str, Any]) -> dict[str, JobInfo]:
        return {PLAIN_PHASE: JobInfo((PLAIN_PHASE,), ignores=("instances", "ranks"))}

    def pools(self) -> list[PoolInfo]:
        return self._pools or []

    def inter_op(self) -> int | None:
        return self._inter_op

    def gpus(self) -> tuple[Gpu, ...]:
        return ()

    def private_bytes(self) -> int:
        return 0

    def _environment(self, settings: Settings, folder: str) -> dict[str, str]:
        checkout = self._command.checkout
        environ = launch.environment(settings, [pool.library for pool in self.pools()])
        environ = launch.with_injection(checkout.environment(environ) if checkout else environ)
        environ |= SHOW_BANNER if settings.wait else {}
        asked = [*values(settings), inside.ORIGINS] if checkout else values(settings)
        return environ | {inside.REPORTS_VARIABLE: folder, inside.ASKED_VARIABLE: " ".join(asked)}

    def measure(self, task: Task, turn: Turn, expected: float = 0.0) -> Measurement:
        limits = self._patience.limits(expected or None)  # a program may rightly wait for long
        limits = replace(limits, most_bytes=turn.most_bytes, cut_off=turn.cut_off or math.inf)
        pinned = launch.cpus(task.settings)
        checkout = self._command.checkout
        argv = filled(self._command.argv, task.params)
        with (
            tempfile.TemporaryDirectory(prefix="threadbench-") as folder,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as errors,
        ):
            environ = self._environment(task.settings, folder)
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
            try:
                with _thread_pinned(pinned or allowed_cpus()):
                    started = time.perf_counter()
                    group = Group(argv, environ, cwd=checkout and checkout.folder, **streams)
            except OSError as error:
                raise cannot_run(argv[0], error) from None
            ended, usage, peak, mapped = self._wait(group, Watch(group, limits))
            printed = tail(out, MAX_OUTPUT_BYTES)
            complaints = without_banner(tail(errors, MAX_OUTPUT_BYTES))
            said = reports.read_all(folder)
        if status := group.status():
            raise MeasureError(
                "failed", f"the command {ending(status)}{last_words(complaints or printed)}"
            )
        if self._pools is None:
            self._pools = reports.pools(said, mapped)
            self._inter_op = next((report.inter_op for report in said if report.inter_op), None)
        observed = reports.readings(said)
        if checkout:
            observed.append(
                own_code(checkout, [each for report in said for each in report.origins])
            )
        # The kernel's figure starts from the size of the process that spawned the command.
        own = usage.ru_maxrss * 1024 if usage.ru_maxrss * 1024 > memory.lifetime_peak() else 0
        reporting = sum(report.seconds for report in said if report.pid == group.process.pid)
        return Measurement(
            {PLAIN_PHASE: [ended - started - reporting]},
            [max(1e-6, usage.ru_utime + usage.ru_stime)],
            max(peak, own, *(report.peak_bytes for report in said)),
            verified(task.settings, observed, pinned),
            output=f"{printed}\n{complaints}" if complaints else printed,
        )

    def _wait(
        self, group: Group, watch: Watch
    ) -> tuple[float, resource.struct_rusage, int, set[str]]:
        """When the command ended, what it used, and the pools seen in its memory maps."""
        ends: list[tuple[float, resource.struct_rusage]] = []

        def reap() -> None:  # in a thread, so that the end is timed exactly and not by polling
            with contextlib.suppress(ChildProcessError):
                _, status, usage = os.wait4(group.process.pid, 0)
                ends.append((time.perf_counter(), usage))
                group.process.returncode = os.waitstatus_to_exitcode(status)

        reaper = threading.Thread(target=reap, daemon=True)
        mapped = set[str]()
        reaper.start()
        try:
            for polls in count():
                first = self._pools is None
                reaper.join(
                    min(watch.patience(), _FIRST_RUN_POLL * (1 + polls / 10) if first else 1)
                )
                if not reaper.is_alive():
                    break
                watch.check()
                for member in group.members(fresh=True) if first and polls < 100 else ():
                    paths = (path for _, _, path in procfs.code_ranges(member.pid))
                    mapped.update(filter(None, map(pool_in, paths)))
        finally:
            group.kill()
        return *ends[0], watch.peak_bytes, mapped
