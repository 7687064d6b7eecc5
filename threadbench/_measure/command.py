"""Measuring a command: each call is one whole run of it, under variables for the settings."""

from __future__ import annotations

import contextlib
import marshal
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from threadbench._machine import memory
from threadbench._machine.budget import allowed_cpus
from threadbench._measure import procfs
from threadbench._measure.foreground import cannot_run
from threadbench._measure.group import Group, ending, last_words, tail
from threadbench._measure.messages import Block, Task, Trouble
from threadbench._measure.verify import own_code, verified
from threadbench._measure.watch import Limits, Watch
from threadbench._records.schema import Runtime
from threadbench._runtimes import launch, startup
from threadbench._runtimes.observe import reading
from threadbench._settings.knobs import POOL_KNOBS
from threadbench._settings.settings import values
from threadbench._workloads.command import filled, placeholders
from threadbench._workloads.jobs import PLAIN_PHASE, Offer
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


def _reports(folder: str) -> list[dict[str, Any]]:
    """What the program's Python processes wrote as they ended, in the order that they started."""
    reports = []
    for path in Path(folder).iterdir():
        with contextlib.suppress(EOFError, ValueError):  # it was killed as it wrote
            reports.append(marshal.loads(path.read_bytes()))
    return sorted(reports, key=lambda report: report["started"])


def _readings(reports: list[dict[str, Any]], banner: str) -> list[dict[str, Any]]:
    """Where several processes have a library, the first speaks for it."""
    found: dict[tuple[str, str], Any] = {}
    for report in reports:
        for where, knob, value in report["readings"]:
            library = procfs.pool_name(where) if "/" in where else where
            if knob == "wait" and value is None and "gomp" in where:
                value = startup.wait_in_banner(banner)
            if (
                library
                and (library, knob) != ("torch", "openmp")
                and found.get((library, knob)) is None
            ):
                found[library, knob] = value
    if ("torch", "intra_op") in found:  # its OpenMP is loaded globally, so other libraries use it
        found = {key: value for key, value in found.items() if key[1] != "openmp"}
    return [reading(*key, value) for key, value in found.items()]


class CommandRunner:
    """Answers the same questions as a worker's Bench."""

    def __init__(self, target: Target) -> None:
        self._argv, self._checkout = target.argv, target.checkout
        self._runtimes: dict[str, Runtime] | None = None
        self._inter_op: int | None = None

    def signature(self) -> Signature:
        return Signature({name: Parameter() for name in placeholders(self._argv)})

    def offers(self, params: dict[str, Any]) -> dict[str, Offer]:
        return {PLAIN_PHASE: Offer((PLAIN_PHASE,), ignores=("instances", "ranks"))}

    def runtimes(self) -> list[Runtime]:
        return list((self._runtimes or {}).values())

    def inter_op(self) -> int | None:
        return self._inter_op

    def measure(self, task: Task, limits: Limits) -> Block:
        settings, pinned = task.settings, launch.cpus(task.settings)
        environ, checkout = launch.environment(settings, self._runtimes or ()), self._checkout
        environ = launch.with_injection(checkout.environment(environ) if checkout else environ)
        environ |= startup.SHOW_BANNER if settings.wait else {}
        with (
            tempfile.TemporaryDirectory(prefix="threadbench-") as folder,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as errors,
        ):
            wanted = [*values(settings), "origins"] if checkout else values(settings)
            environ |= {"THREADBENCH_REPORTS": folder, "THREADBENCH_READ": " ".join(wanted)}
            argv = filled(self._argv, task.params)
            try:
                with _thread_pinned(pinned or allowed_cpus()):
                    started = time.perf_counter()
                    group = Group(
                        argv,
                        environ,
                        cwd=checkout and checkout.folder,
                        stdin=subprocess.DEVNULL,
                        stdout=out,
                        stderr=errors,
                    )
            except OSError as error:
                raise cannot_run(argv[0], error) from None
            ended, usage, peak, mapped = self._wait(group, Watch(group, limits))
            printed, complaints = tail(out, MAX_OUTPUT_BYTES), tail(errors, MAX_OUTPUT_BYTES)
            reports = _reports(folder)
        observed = _readings(reports, complaints)
        complaints = startup.without_banner(complaints)
        if status := group.status():
            raise Trouble(
                "failed", f"the command {ending(status)}{last_words(complaints or printed)}"
            )
        if self._runtimes is None:
            self._runtimes = _runtimes(observed, mapped)
            if any(report["forked"] for report in reports):
                self._inter_op = next(
                    (r["value"] for r in observed if r["knob"] == "inter_op"), None
                )
        if checkout:
            origins = [each for report in reports for each in report["origins"]]
            observed.append(own_code(checkout, origins))
        # The kernel's figure starts from the size of the process that spawned the command.
        own = usage.ru_maxrss * 1024 if usage.ru_maxrss * 1024 > memory.lifetime_peak() else 0
        return Block(
            {PLAIN_PHASE: [ended - started]},
            [max(1e-6, usage.ru_utime + usage.ru_stime)],
            max(peak, own, *(report["peak"] for report in reports)),
            verified(settings, observed, pinned),
            output=f"{printed}\n{complaints}" if complaints else printed,
        )

    def _wait(self, group: Group, watch: Watch) -> tuple[float, Any, int, set[str]]:
        """When the command ended, what it used, and the pools seen in its memory maps."""
        ends: list[tuple[float, Any]] = []

        def reap() -> None:  # in a thread, so that the end is timed exactly and not by polling
            with contextlib.suppress(ChildProcessError):
                _, status, usage = os.wait4(group.process.pid, 0)
                ends.append((time.perf_counter(), usage))
                group.process.returncode = os.waitstatus_to_exitcode(status)

        reaper, mapped = threading.Thread(target=reap, daemon=True), set[str]()
        reaper.start()
        try:
            for polls in count():
                first = self._runtimes is None
                reaper.join(
                    min(watch.patience(), _FIRST_RUN_POLL * (1 + polls / 10) if first else 1)
                )
                if not reaper.is_alive():
                    break
                watch.check()
                for member in group.members(fresh=True) if first and polls < 100 else ():
                    paths = (path for _, _, path in procfs.code_ranges(member.pid))
                    mapped.update(filter(None, map(procfs.pool_name, paths)))
        finally:
            group.kill()
        return *ends[0], watch.peak_bytes, mapped


def _runtimes(observed: list[dict[str, Any]], mapped: set[str]) -> dict[str, Runtime]:
    """A pool that was only seen from outside is taken to have one thread for each CPU."""
    found = {
        each["library"]: Runtime(library=each["library"], knob=each["knob"], threads=each["value"])
        for each in observed
        if each["knob"] in POOL_KNOBS
    }
    for name in sorted(mapped - found.keys() - {"libtbb"}):
        knob = {"torch": "intra_op", "numba": "numba"}.get(
            name, "openmp" if "omp" in name else "blas"
        )
        if knob != "openmp" or "torch" not in mapped | found.keys():
            found[name] = Runtime(library=name, knob=knob, threads=len(allowed_cpus()))
    return found
