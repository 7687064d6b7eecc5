"""The engine's handle on one worker process, which is suspended between requests."""

from __future__ import annotations

import contextlib
import json
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from typing import Any

import psutil

from threadbench._isolation.cleanup import GRACE_SECONDS
from threadbench._machine.budget import allowed_cpus
from threadbench._measure.group import ProcessGroup, ending, last_words, tail
from threadbench._measure.messages import Launch, MeasureError, Measurement, WorkerDied
from threadbench._measure.watchdog import Limits, Watchdog
from threadbench._measure.worker import srun
from threadbench._runtimes.openmp import SHOW_BANNER
from threadbench._scopes.rest import LONGEST_SPIN
from threadbench._settings.variables import backend_variables, startup_variables
from threadbench._workloads.function import Function
from threadbench._workloads.target import Target

# The worker finds modules where this process does. It also undoes the pinning to one CPU that
# it inherits if OpenMP has bound this process's thread.
_BOOTSTRAP = """\
import json, os, sys
sys.path[:], cpus = json.loads(sys.argv.pop())
if cpus and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, cpus)
from {module} import {function}
{function}()"""
_DIED = object()


def _python_command(module: str, function: str, host: str | None = None) -> list[str]:
    """Return the command that runs one of this package's functions in a fresh interpreter."""
    path = [os.path.abspath(entry) for entry in sys.path]
    code = _BOOTSTRAP.format(module=module, function=function)
    before, cpus = (srun.on_host(host), ()) if host else ([], allowed_cpus())
    return [*before, sys.executable, "-P", "-c", code, json.dumps([path, cpus])]


class Worker:
    """One worker process, which answers one request at a time."""

    def __init__(self, target: Target, launch: Launch) -> None:
        startup = launch.startup
        self._host = launch.member.host if launch.member else None
        environ = os.environ | startup_variables(startup, os.environ)
        if launch.backend:
            environ |= backend_variables(startup, launch.backend)
            environ |= {"KERAS_BACKEND": launch.backend, "JAX_PLATFORMS": "cpu"}
        environ |= SHOW_BANNER if startup.wait else {}
        # The log has no name, so that nothing is left behind even after SIGKILL.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.group = ProcessGroup(
            _python_command("threadbench._measure.worker.main", "serve", self._host),
            environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self._first: tuple[Any, ...] | None = (target, launch)
        # A built-in workload has nothing to clean up, and would not notice in a long call.
        self._grace = 0 if isinstance(target, Function) and target.is_built_in else GRACE_SECONDS
        self.alive = True

    def _listen(self) -> None:
        assert self.group.process.stdout is not None
        ended = contextlib.suppress(EOFError, OSError, pickle.UnpicklingError)
        with self.group.process.stdout as replies, ended:
            while True:
                self._replies.put(pickle.load(replies))
                replies.readline()
        self._replies.put(_DIED)

    def begin(self) -> None:
        """Tell the worker to load the target, without waiting for it to finish."""
        if self._first is not None:
            first = self._first
            self._first = None
            self._send("start", first)

    def start(self, limits: Limits) -> None:
        """Wait until the worker has loaded the target."""
        self.begin()
        self._answer(limits)

    def ask(self, method: str, *arguments: Any, limits: Limits) -> Any:
        """Call a method of the worker's FunctionTimer. After any error the worker is gone."""
        self._on_cpu = method == "measure" and arguments[0].device == "cpu" and not self._host
        self.group.signal(signal.SIGCONT)
        self._send(method, arguments)
        return self._answer(limits)

    def _send(self, method: str, arguments: tuple[Any, ...]) -> None:
        assert self.group.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((method, arguments), self.group.process.stdin)
            self.group.process.stdin.flush()

    def _answer(self, limits: Limits) -> Any:
        if self._host:  # its use of the CPU cannot be seen from here
            limits = replace(limits, idle_seconds=math.inf)
        try:
            reply = self._reply(Watchdog(self.group, limits))
            if isinstance(reply, MeasureError):
                raise reply
            if self._host:  # no signal reaches it, so its threads are given time to stop spinning
                time.sleep(LONGEST_SPIN)
            else:
                self.group.signal(signal.SIGSTOP)
            return reply
        except BaseException:
            self.close()
            raise

    def _reply(self, watch: Watchdog) -> Any:
        process = self.group.process
        while True:
            try:
                reply = self._replies.get(timeout=watch.seconds_to_wait())
            except queue.Empty:
                watch.check()
                if process.poll() is None:
                    continue
                reply = _DIED  # a process that it forked still holds the pipe open
            if reply is not _DIED:
                if (
                    isinstance(reply, Measurement)
                    and len(self.group.members()) > 1
                    and self._on_cpu
                ):
                    return replace(reply, peak_bytes=max(reply.peak_bytes, watch.peak_bytes))
                return reply
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            self.group.signal(signal.SIGKILL)
            words = last_words(tail(self._log, 1 << 16))
            raise WorkerDied("failed", f"the worker {ending(self.group.status())}{words}")

    def private_bytes(self) -> int:
        """Return the bytes that ending this worker would free.

        Shared library pages are left out, since they count as free already.
        """
        try:
            sizes = self.group.members()[0].memory_info()
        except (psutil.Error, IndexError):
            return 0
        return int(sizes.rss - getattr(sizes, "shared", 0))

    def interrupt(self) -> None:
        """Kill the worker from another thread, which ends its current request."""
        if self.alive:
            self.group.signal(signal.SIGTERM if self._host else signal.SIGKILL)

    def close(self) -> None:
        if self.alive:
            if self._host:  # srun ends its step on SIGTERM, and could not after SIGKILL
                self.interrupt()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.group.process.wait(5)
            self.alive = False
            with contextlib.suppress(BrokenPipeError):
                assert self.group.process.stdin is not None
                self.group.process.stdin.close()
            self.group.close(self._grace)
            self._log.close()
