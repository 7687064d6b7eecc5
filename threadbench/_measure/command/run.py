"""One run of a command. It can be told to wait between two steps, and is then suspended."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from threadbench._isolation.scratch import scratch_folder
from threadbench._isolation.start import NoView, Starter
from threadbench._isolation.view import View, Views, is_views_fault
from threadbench._launch import agent, inside, orders
from threadbench._launch.orders import StepCommand
from threadbench._launch.program import cannot_run
from threadbench._machine import numa, procfs
from threadbench._measure.command import reports
from threadbench._measure.command.steps import StepLogs
from threadbench._measure.group import ProcessGroup, ending, last_words, tail
from threadbench._measure.messages import MeasureError
from threadbench._measure.watchdog import Limits, Watchdog
from threadbench._runtimes.catalogue import pool_in
from threadbench._runtimes.openmp import without_banner
from threadbench._runtimes.thread_owners import ThreadOwners

MAX_OUTPUT_BYTES = 8 << 20  # of each stream, the end is kept
_FIRST_POLL = 0.05  # while its libraries are unknown, a program is looked at more often
_MOST_LOOKS = 100
_VIEW_HINT = " (the private view of your files may be the cause, and --in-place does without it)"


class CommandRun:
    """One run of a command, which starts at the first call of ``go`` or ``start``.

    With ``looks``, the run records which pools are loaded and which of them work. With ``views``,
    the command sees a private copy of the files.
    """

    def __init__(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cpus: Sequence[int],
        cwd: str | Path | None,
        has_steps: bool,
        looks: bool,
        views: Views | None = None,
        is_server: bool = False,
    ) -> None:
        self._views = views
        self._argv = argv
        self.cpus = cpus
        self._cwd = cwd
        self._looks_left = _MOST_LOOKS if looks else 0
        self._closing = contextlib.ExitStack()
        keep = self._closing.enter_context
        self.folder = keep(scratch_folder(views.folder if views else None))
        self._printed = keep(tempfile.TemporaryFile())  # noqa: SIM115
        self._stderr = keep(tempfile.TemporaryFile())  # noqa: SIM115
        (self.folder / "reports").mkdir()
        self._environ = {**environ, inside.REPORTS_VARIABLE: str(self.folder / "reports")}
        if has_steps:
            self._environ[orders.STEPS_VARIABLE] = str(self.folder)
        if is_server:
            self._environ[agent.FOLDER_VARIABLE] = str(self.folder)
        self._bell = self._pipe(orders.BELL)
        self._orders: int | None = None
        self._group: ProcessGroup | None = None
        self._ended_at = 0.0
        self._running_seconds = 0.0
        self._starter_cpu_seconds = 0.0
        self._is_midway = False  # the run was stopped in the middle of its work, or has failed
        self.steps = StepLogs(self.folder)
        self.usage: resource.struct_rusage | None = None  # set once the command has ended
        self.was_paused = False  # threadbench was suspended, and may have noticed the end late
        self.peak_bytes = 0
        self.resident: list[int] = []  # the resident bytes, at regular intervals
        self.mapped: set[str] = set()
        self.thread_owners = ThreadOwners()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.close()

    def _pipe(self, name: str) -> int:
        os.mkfifo(self.folder / name)
        pipe = os.open(self.folder / name, os.O_RDWR)
        self._closing.callback(os.close, pipe)
        return pipe

    def _quiet_moment(self) -> float:
        """Wait for threadbench's own background work to finish, and return the time."""
        if self._views:
            self._views.finish_removals()
        return time.perf_counter()

    def _start(self) -> tuple[ProcessGroup, float]:
        """Start the command, and return its processes and the time at which it began."""
        view = View(self._views) if self._views else None
        if view:  # a run that is stopped midway may leave half a file in a cache
            self._closing.callback(lambda: view.close(keeps_caches=not self._is_midway))
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._printed, "stderr": self._stderr}
        with contextlib.closing(Starter()) as starter, contextlib.ExitStack() as on_error:
            with numa.thread_pinned(self.cpus):
                group = ProcessGroup(starter.argv, os.environ, pass_fds=starter.pass_fds, **streams)
            on_error.callback(group.close, grace=0)
            environ = self._environ | {group.mark: "1"}
            try:
                plan = view.plan if view else None
                self._starter_cpu_seconds = starter.prepare(self._argv, environ, self._cwd, plan)
                if view:
                    view.hold(group.process.pid)
                started = self._quiet_moment()
                starter.go()
            except NoView as error:
                raise MeasureError("failed", f"its run could not be set up: {error}") from None
            except OSError as error:
                raise cannot_run(self._argv[0], error) from None
            on_error.pop_all()

        def reap() -> None:  # in a thread, so that the end is timed exactly and not by polling
            with contextlib.suppress(ChildProcessError):
                _, status, usage = os.wait4(group.process.pid, 0)
                self._ended_at = time.perf_counter()
                group.process.returncode = os.waitstatus_to_exitcode(status)
                self.usage = usage
            os.write(self._bell, b"e")

        reaper = threading.Thread(target=reap, daemon=True)
        reaper.start()
        self._closing.callback(reaper.join)
        self._closing.callback(group.close)
        self._closing.callback(self._let_go)
        return group, started

    def _let_go(self) -> None:
        """Release a program that is waiting for a ``StepCommand``, so that it is able to exit."""
        if self._orders:
            self._send(StepCommand(kind="call", reports=False))

    def _send(self, order: StepCommand) -> None:
        self._orders = self._orders or self._pipe(orders.ORDERS)
        os.write(self._orders, json.dumps(order).encode() + b"\n")

    def _look(self, group: ProcessGroup) -> None:
        self._looks_left -= 1
        for member in group.members(fresh=True):
            paths = (path for _, _, path in procfs.code_ranges(member.pid))
            self.mapped.update(filter(None, map(pool_in, paths)))
            self.thread_owners.count_work(member.pid)

    def _wait(
        self, group: ProcessGroup, watch: Watchdog, on_poll: Callable[[], None] | None
    ) -> None:
        bell = select.poll()
        bell.register(self._bell, select.POLLIN)
        while True:
            pause = watch.seconds_to_wait()
            if self._looks_left:
                pause = min(pause, _FIRST_POLL * (1 + (_MOST_LOOKS - self._looks_left) / 10))
            if bell.poll(1000 * pause):
                os.read(self._bell, 1)
                watch.notice_pause()
                return
            watch.check()
            if on_poll:
                on_poll()
            if self._views and self._views.is_full():
                place = self._views.folder.parent
                raise MeasureError("failed", f"the files that it wrote have nearly filled {place}")
            if self._looks_left:
                self._look(group)

    def start(self) -> ProcessGroup:
        """Return the command's processes, first starting it if need be. It runs until closed."""
        if self._group is None:
            self._is_midway = True
            self._group = self._start()[0]
        return self._group

    def go(
        self, order: StepCommand | None, limits: Limits, on_poll: Callable[[], None] | None = None
    ) -> None:
        """Run the command until it has carried out ``order`` or has ended.

        Raise MeasureError if the command fails. ``on_poll`` is called a few times a second
        meanwhile, and may raise to stop the run.
        """
        if order:
            self._send(order)
        self._is_midway = True
        group, started = (self._group, self._quiet_moment()) if self._group else self._start()
        self._group = group
        group.signal(signal.SIGCONT)
        watch = Watchdog(group, limits, since=time.monotonic() - (time.perf_counter() - started))
        self._wait(group, watch, on_poll)
        self._running_seconds += (self._ended_at or time.perf_counter()) - started
        self.was_paused |= watch.was_paused
        group.suspend()  # or a loader's workers would get ahead meanwhile
        self.peak_bytes = max(self.peak_bytes, watch.peak_bytes)
        self.resident += watch.resident
        self.steps.read_on()
        if self.usage and (status := group.status()):
            last = last_words(self.stderr() or self.printed())
            hint = _VIEW_HINT if self._views and is_views_fault(last) else ""
            raise MeasureError("failed", f"the command {ending(status)}{last}{hint}")
        self._is_midway = False

    def interrupt(self) -> None:
        """Stop the command from another thread."""
        if self._group:
            self._group.stop()

    def printed(self) -> str:
        return tail(self._printed, MAX_OUTPUT_BYTES)

    def stderr(self) -> str:
        return without_banner(tail(self._stderr, MAX_OUTPUT_BYTES))

    def reports(self) -> list[inside.Report]:
        return reports.read_all(self.folder / "reports")

    def cpu_seconds(self) -> float | None:
        """Return the CPU time of the command and its children, or None until it has ended."""
        if self.usage is None:
            return None
        return max(1e-6, self.usage.ru_utime + self.usage.ru_stime - self._starter_cpu_seconds)

    def seconds(self, said: Sequence[inside.Report]) -> float:
        """Return the command's running time so far, less its checks and reports for threadbench.

        The time for which it was suspended does not count.
        """
        pid = self._group and self.usage and self._group.process.pid
        reporting = sum(report.seconds for report in said if report.pid == pid)
        return self._running_seconds - reporting - self.steps.leader.aside
