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
from typing import IO, Any

from threadbench._machine import memory
from threadbench._machine.budget import allowed_cpus
from threadbench._measure import procfs
from threadbench._measure.foreground import cannot_run
from threadbench._measure.group import Group, ending, last_words
from threadbench._measure.messages import Block, Task, Trouble
from threadbench._measure.verify import verified
from threadbench._measure.watch import Limits, Watch
from threadbench._records.schema import Runtime
from threadbench._runtimes import launch, startup
from threadbench._runtimes.observe import reading
from threadbench._settings.knobs import POOL_KNOBS
from threadbench._settings.settings import values
from threadbench._workloads.command import filled, placeholders
from threadbench._workloads.jobs import PLAIN_PHASE, Offer
from threadbench._workloads.signature import Parameter, Signature

MAX_OUTPUT_BYTES = 8 << 20  # of each stream, the end is kept
_FIRST_RUN_POLL = 0.05  # while its libraries are unknown, a program is looked at more often


def _text(stream: IO[bytes]) -> str:
    size = os.fstat(stream.fileno()).st_size
    return os.pread(stream.fileno(), MAX_OUTPUT_BYTES, max(0, size - MAX_OUTPUT_BYTES)).decode(
        errors="replace"
    )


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


def _reports(folder: str, banner: str) -> tuple[list[dict[str, Any]], int]:
    """What the program's Python processes read back, and the largest one's peak memory.

    Where several have a library, the one that started first speaks for it.
    """
    reports = []
    for path in Path(folder).iterdir():
        with contextlib.suppress(EOFError, ValueError):  # it was killed as it wrote
            reports.append(marshal.loads(path.read_bytes()))
    found: dict[tuple[str, str], Any] = {}
    for _, _, readings in sorted(reports, key=lambda report: report[0]):
        for where, knob, value in readings:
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
    return [reading(*key, value) for key, value in found.items()], max(
        (r[1] for r in reports), default=0
    )


class CommandRunner:
    """Answers the same questions as a worker's Bench."""

    def __init__(self, argv: tuple[str, ...]) -> None:
        self._argv = argv
        self._runtimes: dict[str, Runtime] | None = None

    def signature(self) -> Signature:
        return Signature({name: Parameter() for name in placeholders(self._argv)})

    def offers(self, params: dict[str, Any]) -> dict[str, Offer]:
        return {PLAIN_PHASE: Offer((PLAIN_PHASE,))}

    def runtimes(self) -> list[Runtime]:
        return list((self._runtimes or {}).values())

    def measure(self, task: Task, limits: Limits) -> Block:
        settings, pinned = task.settings, launch.cpus(task.settings)
        environ = launch.with_injection(launch.environment(settings, self._runtimes or ()))
        environ |= startup.SHOW_BANNER if settings.wait else {}
        with (
            tempfile.TemporaryDirectory(prefix="threadbench-") as folder,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as errors,
        ):
            environ |= {
                "THREADBENCH_REPORTS": folder,
                "THREADBENCH_READ": " ".join(values(settings)),
            }
            argv = filled(self._argv, task.params)
            try:
                with _thread_pinned(pinned or allowed_cpus()):
                    started = time.perf_counter()
                    group = Group(
                        argv, environ, stdin=subprocess.DEVNULL, stdout=out, stderr=errors
                    )
            except OSError as error:
                raise cannot_run(argv[0], error) from None
            ended, usage, peak, mapped = self._wait(group, Watch(group, limits))
            printed, complaints = _text(out), _text(errors)
            observed, reported_peak = _reports(folder, complaints)
        complaints = startup.without_banner(complaints)
        if status := group.process.returncode:
            raise Trouble(
                "failed", f"the command {ending(status)}{last_words(complaints or printed)}"
            )
        if self._runtimes is None:
            self._runtimes = _runtimes(observed, mapped)
        # The kernel's figure starts from the size of the process that spawned the command.
        own = usage.ru_maxrss * 1024 if usage.ru_maxrss * 1024 > memory.lifetime_peak() else 0
        return Block(
            {PLAIN_PHASE: [ended - started]},
            [max(1e-6, usage.ru_utime + usage.ru_stime)],
            max(peak, reported_peak, own),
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
                    mapped.update(
                        filter(
                            None, (procfs.pool_name(r[2]) for r in procfs.code_ranges(member.pid))
                        )
                    )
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
