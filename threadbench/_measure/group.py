"""A process and its descendants, which can be suspended and never outlive threadbench."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any

import psutil

from threadbench._isolation import cleanup, guardian
from threadbench._measure.sockets import Sockets
from threadbench._runtimes.openmp import without_banner
from threadbench._secrets import hidden

_RELIST_SECONDS = 1.0
_SIGNAL_SECONDS = 1.0


class ProcessGroup:
    """A process and its descendants, which the guardian ends if threadbench dies.

    The process has a session of its own. A descendant that leaves the process group and loses its
    parent is recognised by an environment variable, ``mark``.
    """

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str], **options: Any) -> None:
        # In a session of its own it gets no Ctrl-C, and cannot be stopped for using the terminal.
        self.mark = guardian.new_mark()
        marked = {**environ, self.mark: "1"}
        self.process = subprocess.Popen(argv, env=marked, start_new_session=True, **options)
        self._withdraw = guardian.guard_processes(self.mark, self.process.pid)
        self._members: list[psutil.Process] = []
        self._listed = -_RELIST_SECONDS

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)
        for member in self._members:
            if member.pid == self.process.pid:
                continue
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(member.pid) != self.process.pid:
                    member.send_signal(number)

    def _marked(self) -> list[psutil.Process]:
        found = []
        for pid in cleanup.find_processes(self.mark):
            with contextlib.suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def members(self, fresh: bool = False) -> list[psutil.Process]:
        if fresh or time.monotonic() - self._listed > _RELIST_SECONDS:
            self._listed = time.monotonic()
            family = self._members[:1]
            if self.process.returncode is None:
                with contextlib.suppress(psutil.Error):
                    leader = psutil.Process(self.process.pid)
                    family = [leader, *leader.children(recursive=True)]
            earlier = filter(psutil.Process.is_running, self._members)
            self._members = list(dict.fromkeys([*family, *earlier]))
        return self._members

    def suspend(self) -> None:
        """Suspend every process of the group, including any that have lost their parents."""
        self._members = list(dict.fromkeys([*self.members(fresh=True), *self._marked()]))
        self.signal(signal.SIGSTOP)

    def usage(self, fresh: bool = False) -> tuple[int, float]:
        """Return the group's resident bytes and CPU seconds."""
        resident = 0
        seconds = 0.0
        for member in self.members(fresh):
            with contextlib.suppress(psutil.Error):
                resident += member.memory_info().rss
                seconds += sum(member.cpu_times()[:4])
        return resident, seconds

    def _sockets(self) -> Sockets:
        return Sockets.of(member.pid for member in self.members(fresh=True))

    def listening_ports(self) -> list[int]:
        return sorted(self._sockets().listening)

    def is_connected(self) -> bool:
        return bool(self._sockets().remote)

    def busiest_cpus(self) -> set[int]:
        """Return the CPU affinity of the process that has used the most CPU time."""
        with contextlib.suppress(psutil.Error, ValueError):
            busiest = max(self.members(fresh=True), key=lambda each: sum(each.cpu_times()[:2]))
            return set(busiest.cpu_affinity())
        return set()

    def status(self) -> int:
        """Wait for the first process to end, and return its exit status."""
        if self.process.wait() == -signal.SIGTERM:
            # A scheduler signals each process of a job. If ours is coming, the row has not failed.
            time.sleep(_SIGNAL_SECONDS)
        return self.process.returncode

    def stop(self, grace: float = cleanup.GRACE_SECONDS) -> None:
        """Ask every process to end, and kill those that have not after ``grace`` seconds."""
        known = [member.pid for member in self.members(fresh=True) if member.is_running()]
        cleanup.end_processes(self.mark, self.process.pid, known, grace)

    def close(self, grace: float = cleanup.GRACE_SECONDS) -> None:
        """Stop every process of the group, and collect the first one's exit status."""
        try:
            self.stop(grace)
        finally:
            self._withdraw()
            self.process.wait()


def ending(status: int) -> str:
    """Describe a process's exit status in words."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return f"was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


def tail(log: IO[bytes], most_bytes: int) -> str:
    start = max(0, os.fstat(log.fileno()).st_size - most_bytes)
    return os.pread(log.fileno(), most_bytes, start).decode(errors="replace")


def last_words(text: str) -> str:
    """Return the last line of a process's output, with secrets masked, to append to a reason."""
    lines = [line.strip() for line in without_banner(text).splitlines() if line.strip()]
    return f": {hidden(lines[-1])[:300]}" if lines else ""
